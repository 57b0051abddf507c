-- Runs a batch of operations in order, and returns one reply for each. ARGV[1]
-- is this gateway's channel. Each key then has a verb and three arguments.

local me, call, verbs = ARGV[1], redis.call, {}

--VERBS--

local replies = {}
for i = 1, #KEYS do
  local at = 4 * i - 2
  local ok, reply = pcall(verbs[ARGV[at]], KEYS[i], ARGV[at + 1], ARGV[at + 2], ARGV[at + 3])
  if not ok then
    reply = { err = type(reply) == 'table' and reply.err or tostring(reply) }
    -- As the error of the whole script, this makes the client reconnect.
    if string.find(reply.err, 'READONLY', 1, true) then return reply end
  end
  replies[i] = reply
end
return replies
