#!lua flags=no-writes
-- Reads keys as they are at one instant. Those that expire are not state, and are left out.
-- ARGV  patterns of key names
-- Returns {name, type, content} for each.
local readers = {
  string = function(key) return {redis.call('GET', key)} end,
  hash = function(key) return redis.call('HGETALL', key) end,
  set = function(key) return redis.call('SMEMBERS', key) end,
  list = function(key) return redis.call('LRANGE', key, 0, -1) end,
  zset = function(key) return redis.call('ZRANGE', key, 0, -1, 'WITHSCORES') end,
  stream = function(key) return redis.call('XRANGE', key, '-', '+') end,
}
local records = {}
for _, pattern in ipairs(ARGV) do
  local cursor = '0'
  repeat
    local page = redis.call('SCAN', cursor, 'MATCH', pattern, 'COUNT', 10000)
    cursor = page[1]
    for _, key in ipairs(page[2]) do
      if redis.call('PTTL', key) == -1 then
        local kind = redis.call('TYPE', key).ok
        records[#records + 1] = {key, kind, readers[kind](key)}
      end
    end
  until cursor == '0'
end
return records
