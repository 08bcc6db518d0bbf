-- Returns the fences of the slots, or nothing if the store has none.
local texts = {}
for i, run in ipairs(runs) do
  texts[i] = fences(scheme, run.first, run.last)
end
return mismatch(scheme) or table.concat(texts)
