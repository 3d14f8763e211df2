#!lua flags=no-writes
-- Reads one page of keys. Those that expire are not state, and are left out.
-- ARGV[1]  a pattern of key names
-- ARGV[2]  the cursor of SCAN
-- ARGV[3]  the size of a page
-- Returns JSON: the next cursor, and {name, type, content} for each key. A stream or a large hash
-- has no content, and is for the caller to read in pages.
local readers = {
  string = function(key) return {redis.call('GET', key)} end,
  hash = function(key)
    return redis.call('HLEN', key) <= tonumber(ARGV[3]) and redis.call('HGETALL', key)
  end,
  set = function(key) return redis.call('SMEMBERS', key) end,
  list = function(key) return redis.call('LRANGE', key, 0, -1) end,
  zset = function(key) return redis.call('ZRANGE', key, 0, -1, 'WITHSCORES') end,
  stream = function() return false end,
}
local page = redis.call('SCAN', ARGV[2], 'MATCH', ARGV[1], 'COUNT', ARGV[3])
local records = {}
for _, key in ipairs(page[2]) do
  if redis.call('PTTL', key) == -1 then
    local kind = redis.call('TYPE', key).ok
    records[#records + 1] = {key, kind, readers[kind](key)}
  end
end
return cjson.encode({page[1], records})
