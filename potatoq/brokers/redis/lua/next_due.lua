-- The seconds until a message may be due, as text. It reads every key whose change could shorten that.
-- Before version 7.2, Redis tracks only the keys that a script declares.
--
--   KEYS  ARGV[1] sorted sets of parked messages, and then the lists of ready ones

local parked_count, soonest = tonumber(ARGV[1]), math.huge
for first = parked_count + 1, #KEYS, 2000 do
  if redis.call('EXISTS', unpack(KEYS, first, math.min(first + 1999, #KEYS))) > 0 then return '0' end
end
for i = 1, parked_count do
  soonest = math.min(soonest, tonumber(redis.call('ZRANGE', KEYS[i], 0, 0, 'WITHSCORES')[2]) or soonest)
end
local time = redis.call('TIME')
return tostring(soonest - time[1] - time[2] / 1e6)
