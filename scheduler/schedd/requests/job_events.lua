-- Picks one job's entries out of a stretch of the event stream.
-- KEYS: the stream.  ARGV: first and last position, entries to look at, cluster, proc.
-- Returns the last position looked at, or '' at the stretch's end; then each entry's fields.
local entries = redis.call('XRANGE', KEYS[1], ARGV[1], ARGV[2], 'COUNT', ARGV[3])
local prefix, proc = ARGV[4] .. '.', tonumber(ARGV[5])
local answer = { #entries == tonumber(ARGV[3]) and entries[#entries][1] or '' }
for _, entry in ipairs(entries) do
  local fields, first, count = entry[2], nil, 1
  for index = 1, #fields, 2 do
    if fields[index] == 'job' then
      if string.sub(fields[index + 1], 1, #prefix) ~= prefix then break end
      first = tonumber(string.sub(fields[index + 1], #prefix + 1))
    elseif fields[index] == 'jobs' then
      count = tonumber(fields[index + 1])
    end
  end
  if first and first <= proc and proc < first + count then
    answer[#answer + 1] = fields
  end
end
return answer
