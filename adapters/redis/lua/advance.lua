-- Advances the slots' fences. Its argument is the number of slots in the scheme.
local target = epoch .. states
local UNFENCED = ('0'):rep(WIDTH - 1) .. 'U'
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
if redis.call('EXISTS', FENCES .. scheme) == 0 then
  redis.call('HSET', STORE, 'format', FORMAT, 'scheme', scheme)
  redis.call('SET', FENCES .. scheme, UNFENCED:rep(tonumber(ARGV[OWN])))
end

local passed = {[target] = true}
for _, run in ipairs(runs) do
  local text = fences(scheme, run.first, run.last)
  for i = 0, run.count - 1 do
    local fence = text:sub(i * WIDTH + 1, (i + 1) * WIDTH)
    if not passed[fence] and not before(fence) then
      return refusal(scheme, (run.first + i) .. ' is ' .. fence)
    end
    passed[fence] = true
  end
end

for _, run in ipairs(runs) do
  if states ~= 'F' then
    for _, slot in ipairs(redis.call('ZRANGEBYSCORE', MARKED, run.first, run.last)) do
      if fences(scheme, slot, slot) ~= target then
        redis.call('UNLINK', MARKS .. slot)
        redis.call('ZREM', MARKED, slot)
      end
    end
  end
  redis.call('SETRANGE', FENCES .. scheme, run.first * WIDTH, target:rep(run.count))
end
for fence in pairs(passed) do
  if fence ~= target and fence:sub(WIDTH) == 'I' then
    redis.call('HDEL', IMPORTS, fence:sub(1, WIDTH - 1))
  end
end
return 0
