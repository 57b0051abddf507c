-- Sends the request in a file, with a new number for each #N# in it. The
-- arguments are the file and the first number.

local parts, number = {}, 0

function init(args)
  local text = assert(io.open(args[1], 'rb')):read('*a')
  for part in string.gmatch(text .. '#N#', '(.-)#N#') do parts[#parts + 1] = part end
  number = tonumber(args[2])
end

function request()
  number = number + 1
  return table.concat(parts, string.format('%d', number))
end

function done(summary)
  local e = summary.errors
  print('result', summary.requests, summary.duration, e.status, e.connect + e.read + e.write + e.timeout)
end
