-- Returns a later page of KEYS[1], given its kind and the cursor. A key that has changed its kind has ended.
local key, kind, cursor = KEYS[1], ARGV[1], ARGV[2]
if call('TYPE', key).ok ~= kind then
  return {'0', {}}
end
return {contents(key, kind, cursor)}
