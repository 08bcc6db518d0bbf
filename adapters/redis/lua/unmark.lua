-- Clears the marks of KEYS that have not changed. Its arguments are the slot and version of each.
local refused = check(true)
if refused then
  return refused
end

for i, key in ipairs(KEYS) do
  local slot, version = ARGV[OWN + 2 * i - 2], ARGV[OWN + 2 * i - 1]
  if redis.call('HGET', MARKS .. slot, key) == version then
    unmark(slot, key)
  end
end
return 0
