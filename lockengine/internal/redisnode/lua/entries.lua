-- An entry's value is its token, then a tab and a channel for each gateway that
-- watches it, then a newline and the data. The caller joins token and data.

local function parse(value)
  if not value then return '', '', 1 end
  local stop = string.find(value, '\n', 1, true) or #value + 1
  local token, watchers = string.match(string.sub(value, 1, stop - 1), '^([^\t]*)(.*)$')
  return token, watchers, stop
end

local function found(key, value)
  if not value then return 0 end
  return { value, call('PTTL', key) }
end

local function swap(key, next, ttl, old)
  local value = call('GET', key)
  if not value and old == '' and next ~= '' then
    call('SET', key, next, 'PX', ttl)
    return 1
  end
  local token, watchers = parse(value)
  local next_token, _, stop = parse(next)
  if token ~= old and (token ~= next_token or token == '') then return found(key, value) end

  if next == '' then
    call('DEL', key)
  elseif token == next_token and token == old then
    return call('PEXPIRE', key, ttl) -- a renewal, which a full server still allows
  elseif token == next_token then
    call('SET', key, token .. watchers .. string.sub(next, stop), 'PX', ttl)
    return 1
  else
    call('SET', key, next, 'PX', ttl)
  end
  for channel in string.gmatch(watchers, '\t([^\t]+)') do
    redis.pcall('PUBLISH', channel, key)
  end
  return 1
end

local refused = false -- the latest swap of this call wrote nothing

function verbs.swap(key, next, ttl, old)
  refused = true -- also if it fails
  local reply = swap(key, next, ttl, old)
  refused = reply ~= 1
  return reply
end

function verbs.get(key, watch)
  local value = call('GET', key)
  if value and watch == 'true' then
    local token, watchers, stop = parse(value)
    if not string.find(watchers, '\t' .. me, 1, true) then
      redis.pcall('SET', key, token .. watchers .. '\t' .. me .. string.sub(value, stop), 'KEEPTTL')
    end
  end
  return found(key, value)
end

function verbs.mark(key, token, ttl, condition)
  if refused and condition == 'after swap' then return 1 end
  local left = call('PTTL', key)
  if left > tonumber(ttl) then
    call('SET', key, token, 'KEEPTTL')
  elseif ttl ~= '0' then
    call('SET', key, token, 'PX', ttl)
  end
  return 1
end
