-- Clears the marks of KEYS that have not changed. Its arguments are the slot and version of each.
local refused = check()
if refused then
  return refused
end

for i, key in ipairs(KEYS) do
  local slot, version = ARGV[OWN + 2 * i - 2], ARGV[OWN + 2 * i - 1]
  if redis.call('HGET', MARKS .. slot, key) == version then
    redis.call('HDEL', MARKS .. slot, key)
    if redis.call('EXISTS', MARKS .. slot) == 0 then
      redis.call('ZREM', MARKED, slot)
    end
  end
end
return 0
