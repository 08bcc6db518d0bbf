-- Holds the application's script to the keys in KEYS. A write to another would go unmarked, and a move would lose it.
local redis = redis
do
  local real, declared = redis, {}
  for _, key in ipairs(KEYS) do
    declared[key] = true
  end
  local function checked(call)
    return function(...)
      for _, key in ipairs(real.pcall('COMMAND', 'GETKEYS', ...)) do
        if not declared[key] then
          error({err = 'ERR the script uses a key that is not in KEYS: ' .. key})
        end
      end
      return call(...)
    end
  end
  redis = setmetatable({call = checked(real.call), pcall = checked(real.pcall)}, {__index = real})
end
local server = redis
