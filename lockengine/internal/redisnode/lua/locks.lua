-- A lock's value is its token, then one line for each gateway that waits for
-- it: that gateway's channel and its number of waiters. Keeping the line in the
-- value means one key per lock, in one Cluster slot, and nothing left behind.
--
-- A release keeps the key for the first gateway in line, briefly, and wakes it.
-- Values that another program wrote are never changed.

-- Most batches only release keys that are still held and that nobody waits for.
-- If either call fails, it has changed nothing, and the verbs find out why.
if #ARGV == #KEYS + 5 and ARGV[#KEYS + 3] == 'release' then
  local values, keys, args, seen, held = redis.pcall('MGET', unpack(KEYS)), KEYS, ARGV, {}, 0
  while values[held + 1] == args[held + 3] and not seen[keys[held + 1]] do
    held = held + 1
    seen[keys[held]] = true
  end
  if held == #KEYS and type(redis.pcall('DEL', unpack(KEYS))) == 'number' then return 1 end
end

local TURN = 'idemlock-turn '
local TURN_MS = 250 -- longer than a waiter's pause, so a lost wake-up loses no turn
local my_turn = TURN .. me

local function split(value)
  local at = string.find(value, '\n', 1, true)
  if not at then return value, '' end
  return string.sub(value, 1, at - 1), string.sub(value, at)
end

local function ours(head)
  return string.find(head, 'idemlock1 ', 1, true) == 1 or string.find(head, TURN, 1, true) == 1
end

-- Replaces this gateway's place in line with entry, or appends entry.
local function place(line, entry)
  local from = string.find(line, '\n' .. me .. ' ', 1, true)
  if not from then return line .. entry end
  local to = string.find(line, '\n', from + 1, true)
  return string.sub(line, 1, from - 1) .. entry .. (to and string.sub(line, to) or '')
end

local function pass_on(key, line)
  local channel, rest = string.match(line, '^\n([^\n]*) %d+(.*)$')
  -- A full server refuses the SET, and must still release.
  if not channel or redis.pcall('SET', key, TURN .. channel .. rest, 'PX', TURN_MS).err then
    call('DEL', key)
  end
  if channel then redis.pcall('PUBLISH', channel, key) end
end

function verbs.acquire(key, token, ttl, waiters)
  if call('SET', key, token, 'NX', 'PX', ttl) then return 1 end
  local head, line = split(call('GET', key))
  if head == token or head == my_turn then
    call('SET', key, token .. place(line, ''), 'PX', ttl)
    return 1
  end
  if waiters ~= '0' and ours(head) then
    local joined = place(line, '\n' .. me .. ' ' .. waiters)
    if joined ~= line then call('SET', key, head .. joined, 'KEEPTTL') end
  end
  return 0
end

function verbs.renew(key, token, ttl)
  if split(call('GET', key) or '') ~= token then return 0 end
  return call('PEXPIRE', key, ttl)
end

function verbs.release(key, token)
  local value = call('GET', key)
  if value == token then return call('DEL', key) end
  if not value then return 0 end
  local head, line = split(value)
  local rest = place(line, '')
  if head == token or head == my_turn then
    pass_on(key, rest)
  elseif rest ~= line then
    redis.pcall('SET', key, head .. rest, 'KEEPTTL')
  end
  return head == token and 1 or 0
end

function verbs.revoke(key, channel)
  local head, line = split(call('GET', key) or '')
  if head == '' or string.find(head, TURN, 1, true) == 1 then return '' end
  pass_on(key, ours(head) and line or '')
  if ours(head) then redis.pcall('PUBLISH', channel, head .. '\n' .. key) end
  return head
end
