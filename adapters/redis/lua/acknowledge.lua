-- Clears the oldest entries of the change log, and the marks that only they stand for. It returns how many.
-- Its arguments are the last version to clear, the boot that gave it, and the most entries.
local refused = check(true)
if refused then
  return refused
end
local last, givenIn, count = unpack(ARGV, OWN)
if givenIn ~= boot() then
  return 0
end
local entries, seen = redis.call('ZRANGEBYSCORE', CHANGES .. epoch, '(0', last, 'LIMIT', 0, count), {}
for _, entry in ipairs(entries) do
  local slot, size, at = entry:match('^(%d+) (%d+) ()')
  local key = entry:sub(at, at + size - 1)
  if not seen[key] and tonumber(redis.call('HGET', MARKS .. slot, key) or math.huge) <= tonumber(last) then
    unmark(slot, key)
  end
  seen[key] = true
end
if #entries > 0 then
  redis.call('ZREM', CHANGES .. epoch, unpack(entries))
end
return #entries
