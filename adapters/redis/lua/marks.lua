-- Returns keys and their versions in turn. Its arguments are a limit and the slot of each of KEYS.
-- Without KEYS it looks at all the slots.
local refused = check()
if refused then
  return refused
end

local limit, found = tonumber(ARGV[OWN]), {}
local function add(key, version)
  if version and #found < 2 * limit then
    found[#found + 1] = key
    found[#found + 1] = version
  end
end

if #KEYS > 0 then
  for i, key in ipairs(KEYS) do
    add(key, redis.call('HGET', MARKS .. ARGV[OWN + i], key))
  end
  return found
end
for first, last in runs(slots) do
  for _, slot in ipairs(redis.call('ZRANGEBYSCORE', MARKED, first, last)) do
    if #found >= 2 * limit then
      return found
    end
    -- Given a positive count, HRANDFIELD repeats no field.
    local marks = redis.call('HRANDFIELD', MARKS .. slot, limit - #found / 2, 'WITHVALUES')
    for i = 1, #marks, 2 do
      add(marks[i], marks[i + 1])
    end
  end
end
return found
