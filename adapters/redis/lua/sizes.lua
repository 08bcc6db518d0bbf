-- Returns the index, kind, bytes and elements of each of KEYS that takes at least ARGV[1] bytes or travels as a dump.
local call, least, found = redis.call, tonumber(ARGV[1]), {}
local STRING_OVERHEAD = 56 -- asking for the exact figure would take twice as long
for i, key in ipairs(KEYS) do
  local kind = call('TYPE', key).ok
  local bytes = kind == 'string' and call('STRLEN', key) + #key + STRING_OVERHEAD or call('MEMORY', 'USAGE', key)
  if bytes and (bytes >= least or not (kind == 'string' or kind == 'list' or COUNT[kind])) then
    found[#found + 1] = {i, kind, bytes, COUNT[kind] and call(COUNT[kind], key) or 0}
  end
end
return found
