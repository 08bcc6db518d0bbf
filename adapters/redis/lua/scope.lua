-- Shared by the mover's scripts. ARGV starts with the scheme, the slots (as in "0-99,200"),
-- an epoch as fences hold it, and the letters of one or more states. The script's own arguments follow.
local scheme, slots, epoch, states = unpack(ARGV, 1, 4)
local OWN = 5

local runs = {}
for first, last in slots:gmatch('(%d+)%-?(%d*)') do
  last = tonumber(last) or first
  runs[#runs + 1] = {first = tonumber(first), last = tonumber(last), count = last - first + 1}
end

-- Returns an error unless every slot has the epoch and one of the states.
local function check()
  for _, run in ipairs(runs) do
    local text = fences(scheme, run.first, run.last)
    local whole = #text == run.count * WIDTH
    -- Text that starts with its own tail is one fence repeated, as it usually is.
    if text:find(text:sub(WIDTH + 1), 1, true) == 1 then
      text = text:sub(1, WIDTH)
    end
    if not whole or text:gsub(epoch .. '[' .. states .. ']', '') ~= '' then
      return refusal(scheme, run.first .. '-' .. run.last)
    end
  end
end

-- Calls a command on list[first..last], in pieces because unpack fails near 8,000 values.
local function spread(command, list, first, last)
  for from = first, last, 1000 do
    redis.call(command, unpack(list, from, math.min(from + 999, last)))
  end
end
