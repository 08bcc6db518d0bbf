-- Returns the fences of each run of slots. Those past the end of what is saved are left out.
local texts = {}
for first, last in runs(slots) do
  texts[#texts + 1] = fences(scheme, first, last)
end
return mismatch(scheme) or texts
