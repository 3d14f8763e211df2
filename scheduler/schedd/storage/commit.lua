#!lua
-- Applies one batch of the schedd's writes, once and in turn, unless another schedd has taken over.
-- KEYS[1]  the queue's meta hash
-- ARGV[1]  the schedd's epoch
-- ARGV[2]  the batch's number within that epoch
-- ARGV[3]  the commands, as a msgpack array of arrays of strings
-- ARGV[4]  the batch's time in milliseconds, from which its events take their ids
-- Returns the id of the newest event in the stream ("" if none); false if fenced off; or, if
-- batches before this one are missing, the number of the last that is not.
local meta = redis.call('HMGET', KEYS[1], 'epoch', 'batch', 'last_event')
if meta[1] ~= ARGV[1] then
  return false
end
local last_event = meta[3] or ''
local epoch, number = string.match(meta[2] or '', '(%d+)%.(%d+)')
local stored = epoch == ARGV[1] and tonumber(number) or 0
if stored >= tonumber(ARGV[2]) then
  -- A try that timed out may arrive after its repeat, and after later batches too.
  -- The write gives a WAIT that follows something to wait for.
  redis.call('HSET', KEYS[1], 'batch', meta[2])
  return last_event
end
if stored + 1 < tonumber(ARGV[2]) then
  return stored
end
local time = string.match(last_event, '%d+')
if not time or tonumber(time) < tonumber(ARGV[4]) then
  time = ARGV[4]
end
for _, command in ipairs(cmsgpack.unpack(ARGV[3])) do
  if command[1] == 'XADD' then
    command[3] = time .. '-*'
    last_event = redis.call(unpack(command))
  else
    redis.call(unpack(command))
  end
end
redis.call('HSET', KEYS[1], 'batch', ARGV[1] .. '.' .. ARGV[2], 'last_event', last_event)
return last_event
