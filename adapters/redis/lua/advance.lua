-- Advances the slots' fences. Its arguments are the number of slots in the scheme, the fences that the mover
-- expects, and the last batch that it sent.
local size, expected, batch = tonumber(ARGV[OWN]), ARGV[OWN + 1], tonumber(ARGV[OWN + 2])
local target = epoch .. states
local RANK = {U = 0, I = 1, T = 1, F = 2, S = 3, G = 3}

-- Compares in halves, since a double cannot hold 64 bits and Lua orders strings by the locale.
local function before(fence)
  for at = 1, 9, 8 do
    local old, new = tonumber(fence:sub(at, at + 7), 16), tonumber(target:sub(at, at + 7), 16)
    if old ~= new then
      return old < new
    end
  end
  return RANK[fence:sub(WIDTH)] < RANK[states]
end

local wrong = mismatch(scheme)
if wrong then
  return wrong
end
local passed = held(scheme, slots)
local repeated = passed[target]
passed[target] = nil
for fence, slot in pairs(passed) do
  if not before(fence) or expected ~= '' and not expected:find(fence, 1, true) then
    return refusal(scheme, slot .. ' is ' .. fence)
  elseif fence:sub(WIDTH) == 'I' and lastBatch(fence:sub(1, -2)) < batch then
    return forgotten(fence:sub(1, -2), batch)
  end
end

local saved = FENCES .. scheme
if redis.call('EXISTS', saved) == 0 then
  redis.call('HSET', STORE, 'format', 2, 'scheme', scheme)
  redis.call('SET', saved, UNFENCED:rep(size))
end
redis.call('UNLINK', CHECKED)
local dropMarks = states ~= 'F' and redis.call('EXISTS', MARKED) == 1
for first, last in runs(slots) do
  if dropMarks then
    for _, slot in ipairs(redis.call('ZRANGEBYSCORE', MARKED, first, last)) do
      if not repeated or fences(scheme, slot, slot) ~= target then
        redis.call('UNLINK', MARKS .. slot)
        redis.call('ZREM', MARKED, slot)
      end
    end
  end
  redis.call('SETRANGE', saved, first * WIDTH, target:rep(last - first + 1))
end

for fence in pairs(passed) do
  local old, state = fence:sub(1, -2), fence:sub(WIDTH)
  if state == 'I' then
    redis.call('HDEL', IMPORTS, old)
  elseif (state == 'T' or state == 'F') and target ~= old .. 'F' then
    redis.call('UNLINK', CHANGES .. old)
  end
end
-- The empty entry keeps the log in being while it has no changes.
if states == 'T' then
  redis.call('ZADD', CHANGES .. epoch, 0, '')
end
return 0
