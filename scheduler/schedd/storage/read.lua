#!lua flags=no-writes
-- Reads many hashes in one reply, which costs the schedd a fraction of a reply for each.
-- ARGV[1]  their names, as a JSON array
-- Returns JSON: for each hash, its fields and values in turn; an empty object if it is missing.
local hashes = {}
for index, name in ipairs(cjson.decode(ARGV[1])) do
  hashes[index] = redis.call('HGETALL', name)
end
return cjson.encode(hashes)
