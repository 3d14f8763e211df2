#!lua
-- Applies one batch of the schedd's writes, once, unless a newer schedd has taken over.
-- KEYS[1]  the queue's meta hash
-- ARGV[1]  the schedd's epoch
-- ARGV[2]  the batch's number within that epoch
-- ARGV[3]  the commands, as a msgpack array of arrays of strings
-- Returns the id of the newest event in the stream ("" if none), or false if fenced off.
local meta = redis.call('HMGET', KEYS[1], 'epoch', 'batch', 'last_event')
if meta[1] ~= ARGV[1] then
  return false
end
local last_event = meta[3] or ''
local batch = ARGV[1] .. '.' .. ARGV[2]
-- A try that timed out may arrive after its repeat, and after later batches too.
local epoch, number = string.match(meta[2] or '', '(%d+)%.(%d+)')
if epoch == ARGV[1] and tonumber(number) >= tonumber(ARGV[2]) then
  return last_event
end
for _, command in ipairs(cmsgpack.unpack(ARGV[3])) do
  local reply = redis.call(unpack(command))
  if command[1] == 'XADD' then
    last_event = reply
  end
end
redis.call('HSET', KEYS[1], 'batch', batch, 'last_event', last_event)
return last_event
