-- name: write_many
-- In the order of their keys, so that two batches cannot deadlock. Values are cut from one blob.
WITH written AS (
    INSERT INTO potatoq.results AS stored
    SELECT DISTINCT ON (key) key, potatoq.now() + :lifetime, :state, substring(CAST(:blob AS bytea) FROM start FOR size)
    FROM json_to_recordset(CAST(:rows AS json)) AS given (key text, start integer, size integer) ORDER BY key, start
    ON CONFLICT (key) DO UPDATE SET expires_at = excluded.expires_at, state = excluded.state, value = excluded.value
    WHERE stored.state <> 'SUCCESS' OR stored.expires_at <= potatoq.now()
)
SELECT pg_notify(:channel, '') IS NULL
