#!lua
-- Charges one call to all of its quotas or to none, as ratelimit.QuotaStore says.
--
-- KEYS[1] is the charge's receipt, and the rest are the tables: hashes that map
-- keys to the units used. ARGV[1] is the receipt's lifetime in milliseconds, and
-- ARGV[2] the cost. Then for each table ARGV has the key, the size, the most keys,
-- and the table's lifetime in milliseconds.
-- The reply has each count as it was found, or -1 for a full table, with spaces between.
--
-- A receipt is a letter and then the reply. The letter is 'c' while the cost is
-- charged, and otherwise 'n'. go-redis sends a script again when its reply is lost,
-- and a refund can overtake its charge.
local receipt = redis.call('GET', KEYS[1])
if receipt then return string.sub(receipt, 2) end

local cost, counts, fits = tonumber(ARGV[2]), {}, true
for i = 2, #KEYS do
  local key, size, most = unpack(ARGV, 4 * i - 5, 4 * i - 3)
  local used = redis.call('HGET', KEYS[i], key)
  if not used and redis.call('HLEN', KEYS[i]) >= tonumber(most) then
    used, fits = '-1', false
  end
  counts[i - 1] = used or '0'
  fits = fits and tonumber(counts[i - 1]) + cost <= tonumber(size)
end

for i = 2, fits and #KEYS or 0 do
  redis.call('HINCRBY', KEYS[i], ARGV[4 * i - 5], ARGV[2])
  redis.call('PEXPIRE', KEYS[i], ARGV[4 * i - 2], 'NX')
  redis.call('PEXPIRE', KEYS[i], ARGV[4 * i - 2], 'GT') -- a change of time zone can move a period's end
end
local reply = table.concat(counts, ' ')
redis.call('SET', KEYS[1], (fits and 'c' or 'n') .. reply, 'PX', ARGV[1])
return reply
