#!lua
-- Applies one batch of the schedd's writes, once and in turn, unless another schedd has taken over.
-- KEYS[1]  the queue's meta hash
-- ARGV[1]  the schedd's epoch
-- ARGV[2]  the batch's number within that epoch
-- ARGV[3]  the commands, as a msgpack array of arrays of strings
-- ARGV[4]  the batch's time in milliseconds, from which its events take their ids
-- Returns the id of the newest event in the stream ("" if none); false if fenced off; or, if
-- batches before this one are missing, the number of the last that is not.
--
-- Redis does not undo a script that fails half way. So the commands that are left are kept in the
-- field `unfinished`, and every later call does those first, or returns their error again.

local meta = redis.call('HMGET', KEYS[1], 'epoch', 'batch', 'last_event', 'unfinished')
if meta[1] ~= ARGV[1] then
  return false
end
local last_event = meta[3] or ''

-- Returns an error reply if a command fails.
local function apply(commands)
  local done = 0
  local succeeded, problem = pcall(function()
    for _, command in ipairs(commands) do
      local reply = redis.call(unpack(command))
      if command[1] == 'XADD' then
        last_event = reply
      end
      done = done + 1
    end
  end)
  if succeeded then
    return nil
  end
  local rest = {}
  for index = done + 1, #commands do
    rest[index - done] = commands[index]
  end
  redis.call('HSET', KEYS[1], 'unfinished', cjson.encode(rest), 'last_event', last_event)
  return redis.error_reply(
    'UNFINISHED commit stopped at ' .. rest[1][1] .. ' ' .. tostring(rest[1][2]) ..
    ', and goes on once that can be done: ' .. (type(problem) == 'table' and problem.err or problem))
end

if meta[4] then
  local failure = apply(cjson.decode(meta[4]))
  if failure then
    return failure
  end
  redis.call('HDEL', KEYS[1], 'unfinished')
  redis.call('HSET', KEYS[1], 'last_event', last_event)
end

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
-- The list exists only while a backup reads the queue, which needs to know what changes meanwhile.
redis.call('RPUSHX', KEYS[1] .. ':backup', ARGV[3])
local commands = cmsgpack.unpack(ARGV[3])
for _, command in ipairs(commands) do
  if command[1] == 'XADD' then
    command[3] = time .. '-*'
  end
end
local failure = apply(commands)
redis.call('HSET', KEYS[1], 'batch', ARGV[1] .. '.' .. ARGV[2], 'last_event', last_event)
return failure or last_event
