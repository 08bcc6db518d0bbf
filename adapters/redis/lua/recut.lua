-- Takes a new scheme. The slots are those that must be Serving under the old one. Its arguments are the new scheme,
-- its number of slots, and the slots to fence.
local to, size, added = ARGV[OWN], tonumber(ARGV[OWN + 1]), ARGV[OWN + 2]
local saved = redis.call('HGET', STORE, 'scheme')
if saved == to then
  return mismatch(to) or 0
end

local function cutEpoch(name)
  return tonumber(name:match('#(%d+)$') or 0)
end

-- A node that owns nothing may have missed some cuts.
local behind = slots == '' and saved and saved:gsub('#%d*$', '') == to:gsub('#%d*$', '') and cutEpoch(saved) < cutEpoch(to)
local wrong = mismatch(behind and saved or scheme)
if wrong then
  return wrong
end
for fence, slot in pairs(held(scheme, slots)) do
  if fence:sub(WIDTH) ~= 'S' then
    return refusal(scheme, slot .. ' is ' .. fence)
  end
end

if saved and redis.call('EXISTS', FENCES .. saved) == 1 then
  redis.call('RENAME', FENCES .. saved, FENCES .. to)
end
if fences(to, size - 1, size - 1) == '' then
  redis.call('SETRANGE', FENCES .. to, (size - 1) * WIDTH, UNFENCED)
end
for first, last in runs(added) do
  redis.call('SETRANGE', FENCES .. to, first * WIDTH, (epoch .. 'S'):rep(last - first + 1))
end
redis.call('HSET', STORE, 'format', 2, 'scheme', to)
redis.call('UNLINK', CHECKED)
return 0
