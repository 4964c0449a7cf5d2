-- Counts a member of a chord, in the keys that Celery's workers use too.
-- KEYS: .c  the claim on sending the body: a token, or 'done'
--       .d  set of the members that have reported
--       .j  their parts: a sorted set by index, or a list if the chord is unordered
--       .s  the header's size
--       .t  how many members were added since
-- ARGV: member, index, part, lifetime in ms (0 is for ever), whether ordered.
-- Returns {whether the member is new, whether the chord is complete}.
local claim, seen, parts, size, added = unpack(KEYS)
local ordered = ARGV[5] == '1'
if redis.call('GET', claim) == 'done' then
  return {0, 0}
end
local new = redis.call('SADD', seen, ARGV[1])
if new == 1 and ordered then
  redis.call('ZADD', parts, ARGV[2], ARGV[3])
elseif new == 1 then
  redis.call('RPUSH', parts, ARGV[3])
end
if ARGV[4] ~= '0' then
  for position = 2, 5 do
    redis.call('PEXPIRE', KEYS[position], ARGV[4])
  end
end
local expected = redis.call('GET', size)
local counted = redis.call(ordered and 'ZCARD' or 'LLEN', parts)
return {new, expected and counted >= expected + (redis.call('GET', added) or 0) and 1 or 0}
