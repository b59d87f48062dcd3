#!lua
-- Gives a charge back, if its receipt says that it is charged. KEYS and ARGV are
-- those of quota_charge.lua. With no receipt it leaves one, which stops a charge
-- that is still on its way.
local receipt = redis.call('GET', KEYS[1]) or 'n'
if string.sub(receipt, 1, 1) == 'c' then
  for i = 2, #KEYS do
    local key = ARGV[4 * i - 5]
    if redis.call('HINCRBY', KEYS[i], key, '-' .. ARGV[2]) <= 0 then
      redis.call('HDEL', KEYS[i], key)
    end
  end
end
return redis.call('SET', KEYS[1], 'n' .. string.sub(receipt, 2), 'PX', ARGV[1])
