SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE SCHEMA potatoq;
CREATE FUNCTION potatoq.potatoq_exchange(_holder text, _worker text, _info bytea, _turn bigint, _lease double precision, _done_first bigint, _done_last bigint, _queues text[], _limit integer, _room bigint, _next_seq bigint) RETURNS TABLE(taken_id bigint, taken_seq bigint, taken_queue text, taken_payload bytea)
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
DECLARE
    _now double precision := date_part('epoch', clock_timestamp());
    _settles boolean := _done_first IS NOT NULL OR txid_current_if_assigned() IS NOT NULL;
    _queue text;
    _share integer;
    _rows tid[];
    _bytes bigint;
BEGIN
    INSERT INTO "potatoq".potatoq_holders AS known VALUES (_holder, _worker, _info, _turn, _now + _lease)
    ON CONFLICT (id) DO UPDATE SET turn = _turn, expires = _now + _lease WHERE known.turn <= _turn;
    IF NOT FOUND THEN
        RETURN;  -- its caller gave up on this call, and has made a later one
    END IF;
    IF _done_first IS NOT NULL THEN
        DELETE FROM "potatoq".potatoq_messages WHERE holder = _holder AND seq BETWEEN _done_first AND _done_last;
    END IF;
    IF _limit > 0 THEN
        UPDATE "potatoq".potatoq_messages SET due = 0 WHERE ctid = ANY (ARRAY(
            SELECT released.ctid FROM unnest(_queues) AS name, LATERAL (
                SELECT ctid FROM "potatoq".potatoq_messages WHERE holder IS NULL AND queue = name AND due > 0 AND due <= _now
                ORDER BY due LIMIT 1000 FOR UPDATE SKIP LOCKED
            ) AS released
        ));
        IF cardinality(_queues) > 1 THEN
            _queues := ARRAY(
                SELECT name FROM unnest(_queues) AS name
                WHERE (SELECT true FROM "potatoq".potatoq_messages WHERE holder IS NULL AND queue = name AND due = 0 LIMIT 1)
            );
        END IF;
    END IF;
    WHILE _limit > 0 AND _room > 0 AND cardinality(_queues) > 0 LOOP
        _share := ceil(_limit::double precision / cardinality(_queues));
        _queue := _queues[1];
        _queues := _queues[2:];
        SELECT array_agg(ctid), sum(size) INTO _rows, _bytes FROM (
            SELECT ctid, size, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS bytes_before FROM (
                SELECT ctid, octet_length(payload) AS size FROM "potatoq".potatoq_messages
                WHERE holder IS NULL AND queue = _queue AND due = 0
                ORDER BY priority DESC, id LIMIT _share FOR UPDATE SKIP LOCKED
            ) AS locked
        ) AS measured WHERE bytes_before < _room;
        CONTINUE WHEN _rows IS NULL;
        RETURN QUERY
            UPDATE "potatoq".potatoq_messages SET holder = _holder, seq = _next_seq + chosen.place - 1
            FROM unnest(_rows) WITH ORDINALITY AS chosen (row_id, place) WHERE ctid = chosen.row_id
            RETURNING id, seq, queue::text, payload;
        _next_seq := _next_seq + cardinality(_rows);
        _limit := _limit - cardinality(_rows);
        _room := _room - _bytes;
        IF cardinality(_rows) = _share THEN
            _queues := _queues || _queue;
        END IF;
    END LOOP;
    -- A send wakes every idle consumer. Those that get nothing must not queue for the disk ahead of the one that does.
    IF _bytes IS NULL AND NOT _settles THEN
        PERFORM set_config('synchronous_commit', 'off', true)
        WHERE NOT EXISTS (SELECT FROM "potatoq".potatoq_messages WHERE holder = _holder);
    END IF;
    RETURN QUERY SELECT mark, NULL::bigint, NULL::text, NULL::bytea FROM "potatoq".potatoq_revocation_mark WHERE id = 1;
END $$;
CREATE FUNCTION potatoq.potatoq_seconds_until_due(_queues text[]) RETURNS double precision
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
BEGIN
    RETURN (
        SELECT min((SELECT due FROM "potatoq".potatoq_messages WHERE holder IS NULL AND queue = name ORDER BY due LIMIT 1))
        FROM unnest(_queues) AS name
    ) - date_part('epoch', clock_timestamp());
END $$;
CREATE FUNCTION potatoq.potatoq_send(_sender text, _serial bigint, _heads jsonb, _payloads bytea, _channels text[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    _now double precision := date_part('epoch', clock_timestamp());
    _channel text;
BEGIN
    IF _sender IS NOT NULL THEN
        INSERT INTO "potatoq".potatoq_senders AS last VALUES (_sender, _serial, _now)
        ON CONFLICT (id) DO UPDATE SET serial = _serial, sent_at = _now WHERE last.serial < _serial;
        IF NOT FOUND THEN
            RETURN;
        END IF;
    END IF;
    INSERT INTO "potatoq".potatoq_messages (queue, priority, due, sent_at, payload)
    SELECT head ->> 0, (head -> 1)::integer, (head -> 2)::double precision, _now,
        substr(_payloads, (head -> 3)::integer, (head -> 4)::integer)
    FROM (SELECT jsonb_array_elements(_heads)) AS heads (head);
    FOREACH _channel IN ARRAY _channels LOOP
        PERFORM pg_notify(_channel, '');
    END LOOP;
END $$;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE potatoq.potatoq_chord_parts (
    chord text NOT NULL,
    member text NOT NULL,
    "position" integer NOT NULL,
    value bytea NOT NULL
);
CREATE TABLE potatoq.potatoq_chords (
    id text NOT NULL,
    expires_at double precision NOT NULL,
    size integer,
    added integer DEFAULT 0 NOT NULL,
    counted integer DEFAULT 0 NOT NULL,
    holder text,
    held_until double precision DEFAULT 0 NOT NULL
);
CREATE TABLE potatoq.potatoq_dead_letters (
    id text NOT NULL,
    died_at double precision NOT NULL,
    details text NOT NULL,
    payload bytea NOT NULL
);
CREATE TABLE potatoq.potatoq_declarations (
    namespace text NOT NULL,
    digest text NOT NULL,
    entries bytea NOT NULL
);
CREATE TABLE potatoq.potatoq_holders (
    id text NOT NULL,
    worker text NOT NULL,
    info bytea NOT NULL,
    turn bigint NOT NULL,
    expires double precision NOT NULL
);
CREATE TABLE potatoq.potatoq_inbox (
    id bigint NOT NULL,
    subscription text NOT NULL,
    key text NOT NULL,
    payload bytea NOT NULL
);
ALTER TABLE potatoq.potatoq_inbox ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME potatoq.potatoq_inbox_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE potatoq.potatoq_limits (
    key text NOT NULL,
    last_turn double precision NOT NULL
);
CREATE TABLE potatoq.potatoq_members (
    namespace text NOT NULL,
    worker text NOT NULL,
    digest text NOT NULL,
    rank integer NOT NULL,
    joined_at double precision NOT NULL,
    expires double precision NOT NULL
);
CREATE TABLE potatoq.potatoq_messages (
    id bigint NOT NULL,
    due double precision NOT NULL,
    sent_at double precision NOT NULL,
    seq bigint,
    priority integer NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    holder text COLLATE pg_catalog."C",
    payload bytea NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0.01', autovacuum_vacuum_threshold='10000', vacuum_truncate=off);
ALTER TABLE ONLY potatoq.potatoq_messages ALTER COLUMN id SET STATISTICS 0;
ALTER TABLE ONLY potatoq.potatoq_messages ALTER COLUMN due SET STATISTICS 0;
ALTER TABLE ONLY potatoq.potatoq_messages ALTER COLUMN seq SET STATISTICS 0;
ALTER TABLE ONLY potatoq.potatoq_messages ALTER COLUMN priority SET STATISTICS 0;
ALTER TABLE ONLY potatoq.potatoq_messages ALTER COLUMN queue SET STATISTICS 0;
ALTER TABLE ONLY potatoq.potatoq_messages ALTER COLUMN holder SET STATISTICS 0;
ALTER TABLE ONLY potatoq.potatoq_messages ALTER COLUMN payload SET STATISTICS 0;
ALTER TABLE ONLY potatoq.potatoq_messages ALTER COLUMN payload SET STORAGE EXTERNAL;
ALTER TABLE potatoq.potatoq_messages ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME potatoq.potatoq_messages_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE potatoq.potatoq_namespaces (
    namespace text NOT NULL,
    generation text NOT NULL,
    revision bigint DEFAULT 0 NOT NULL,
    leader text
);
CREATE TABLE potatoq.potatoq_notes (
    namespace text NOT NULL,
    entry text NOT NULL,
    id text NOT NULL,
    at double precision NOT NULL,
    value bytea NOT NULL
);
CREATE TABLE potatoq.potatoq_records (
    namespace text NOT NULL,
    key text NOT NULL,
    revision bigint NOT NULL,
    written_at double precision NOT NULL,
    value bytea
);
CREATE TABLE potatoq.potatoq_results (
    key text NOT NULL,
    expires_at double precision NOT NULL,
    state text NOT NULL,
    value bytea NOT NULL
);
CREATE TABLE potatoq.potatoq_revocation_mark (
    id integer NOT NULL,
    mark bigint NOT NULL
);
CREATE TABLE potatoq.potatoq_revocations (
    mark bigint NOT NULL,
    added_at double precision NOT NULL,
    keys text NOT NULL
);
CREATE TABLE potatoq.potatoq_senders (
    id text NOT NULL COLLATE pg_catalog."C",
    serial bigint NOT NULL,
    sent_at double precision NOT NULL
)
WITH (fillfactor='50');
CREATE TABLE potatoq.potatoq_subscriptions (
    id text NOT NULL,
    channel text NOT NULL,
    expires double precision NOT NULL
);
CREATE TABLE potatoq.potatoq_versions (
    component text NOT NULL,
    version integer NOT NULL
);
CREATE TABLE potatoq.potatoq_workers (
    id text NOT NULL,
    info bytea NOT NULL,
    expires double precision NOT NULL
);
INSERT INTO potatoq.potatoq_dead_letters VALUES ('letter', 1800000000.5, '{"queue": "q", "reason": "\u017c\u00f3\u0142\u0107", "task_id": "task-id", "task_name": "proj.task"}', '\x7b22626f6479223a2022496d526c59575169222c2022636f6e74656e742d74797065223a20226170706c69636174696f6e2f6a736f6e222c2022636f6e74656e742d656e636f64696e67223a20227574662d38222c202268656164657273223a207b226964223a202262623764353363352d353933352d343333382d613735302d633761303636323037373061222c20227461736b223a202270726f6a2e7461736b227d2c202270726f70657274696573223a207b2264656c69766572795f696e666f223a207b2265786368616e6765223a2022222c2022726f7574696e675f6b6579223a202271227d2c202264656c69766572795f6d6f6465223a20322c202264656c69766572795f746167223a202232623536353066652d633331632d343238372d396263312d363063396533336531346566222c20227072696f72697479223a20302c2022626f64795f656e636f64696e67223a2022626173653634227d7d');
INSERT INTO potatoq.potatoq_holders VALUES ('crashed', 'worker', '\x61626f75742063726173686564', 1798986669195376266, 1798986669.214752);
INSERT INTO potatoq.potatoq_messages OVERRIDING SYSTEM VALUE VALUES (2, 0, 1798986669.194142, 2, 0, 'q', 'crashed', '\x7b22626f6479223a2022496d686c62475169222c2022636f6e74656e742d74797065223a20226170706c69636174696f6e2f6a736f6e222c2022636f6e74656e742d656e636f64696e67223a20227574662d38222c202268656164657273223a207b226964223a202238346564373434662d363566632d346566312d626464652d323533613738303030333165222c20227461736b223a202270726f6a2e7461736b227d2c202270726f70657274696573223a207b2264656c69766572795f696e666f223a207b2265786368616e6765223a2022222c2022726f7574696e675f6b6579223a202271227d2c202264656c69766572795f6d6f6465223a20322c202264656c69766572795f746167223a202236393564336461632d303465372d343862612d616634652d633532653766343232643161222c20227072696f72697479223a20302c2022626f64795f656e636f64696e67223a2022626173653634227d7d');
INSERT INTO potatoq.potatoq_messages OVERRIDING SYSTEM VALUE VALUES (3, 0, 1798986669.217002, NULL, 0, 'q', NULL, '\x7b22626f6479223a2022496e427359576c7549673d3d222c2022636f6e74656e742d74797065223a20226170706c69636174696f6e2f6a736f6e222c2022636f6e74656e742d656e636f64696e67223a20227574662d38222c202268656164657273223a207b226964223a202237353464366539662d383137342d346539372d626231652d313762363765363362613134222c20227461736b223a202270726f6a2e7461736b227d2c202270726f70657274696573223a207b2264656c69766572795f696e666f223a207b2265786368616e6765223a2022222c2022726f7574696e675f6b6579223a202271227d2c202264656c69766572795f6d6f6465223a20322c202264656c69766572795f746167223a202263663933626363372d623636322d346230662d383034352d363738303263613763623663222c20227072696f72697479223a20302c2022626f64795f656e636f64696e67223a2022626173653634227d7d');
INSERT INTO potatoq.potatoq_messages OVERRIDING SYSTEM VALUE VALUES (4, 0, 1798986669.217807, NULL, 5, 'q', NULL, '\x7b22626f6479223a2022496e56795a3256756443493d222c2022636f6e74656e742d74797065223a20226170706c69636174696f6e2f6a736f6e222c2022636f6e74656e742d656e636f64696e67223a20227574662d38222c202268656164657273223a207b226964223a202234353530313863662d346665352d343065362d386234612d656634333234386665393961222c20227461736b223a202270726f6a2e7461736b227d2c202270726f70657274696573223a207b2264656c69766572795f696e666f223a207b2265786368616e6765223a2022222c2022726f7574696e675f6b6579223a202271227d2c202264656c69766572795f6d6f6465223a20322c202264656c69766572795f746167223a202237326664636131392d623064342d343065362d393935392d363566383037343664386161222c20227072696f72697479223a20352c2022626f64795f656e636f64696e67223a2022626173653634227d7d');
INSERT INTO potatoq.potatoq_messages OVERRIDING SYSTEM VALUE VALUES (5, 7000000000, 1798986669.218813, NULL, 0, 'q', NULL, '\x7b22626f6479223a2022496e4268636d746c5a43493d222c2022636f6e74656e742d74797065223a20226170706c69636174696f6e2f6a736f6e222c2022636f6e74656e742d656e636f64696e67223a20227574662d38222c202268656164657273223a207b226964223a202238643838313531632d653333642d343764322d393761662d363333353265643035343637222c20227461736b223a202270726f6a2e7461736b227d2c202270726f70657274696573223a207b2264656c69766572795f696e666f223a207b2265786368616e6765223a2022222c2022726f7574696e675f6b6579223a202271227d2c202264656c69766572795f6d6f6465223a20322c202264656c69766572795f746167223a202237613239313734352d616232312d343837332d616634622d633166646562626238363834222c20227072696f72697479223a20302c2022626f64795f656e636f64696e67223a2022626173653634227d7d');
INSERT INTO potatoq.potatoq_namespaces VALUES ('proj', 'ed443cbde9a96859914408b9aa1f511f', 2, NULL);
INSERT INTO potatoq.potatoq_notes VALUES ('proj', 'entry', 'run', 1800000000, '\x73656e74');
INSERT INTO potatoq.potatoq_records VALUES ('proj', 'entry', 1, 1798986669.231951, '\x7374617465');
INSERT INTO potatoq.potatoq_records VALUES ('proj', 'gone', 2, 1798986669.247085, NULL);
INSERT INTO potatoq.potatoq_results VALUES ('task:done-id', 1001798986669.2751, 'SUCCESS', '\x7b22737461747573223a202253554343455353222c2022726573756c74223a207b22746f74616c223a20337d2c202274726163656261636b223a206e756c6c2c20226368696c6472656e223a206e756c6c2c2022646174655f646f6e65223a2022323032372d30312d30335431343a33313a30392e3234393536362b30303a3030222c20227461736b5f6964223a2022646f6e652d6964227d');
INSERT INTO potatoq.potatoq_results VALUES ('task:failed-id', 1001798986669.2772, 'FAILURE', '\x7b22737461747573223a20224641494c555245222c2022726573756c74223a207b226578635f74797065223a202256616c75654572726f72222c20226578635f6d657373616765223a205b226e6f225d2c20226578635f6d6f64756c65223a20226275696c74696e73227d2c202274726163656261636b223a202254726163656261636b222c20226368696c6472656e223a206e756c6c2c2022646174655f646f6e65223a2022323032372d30312d30335431343a33313a30392e3237363930322b30303a3030222c20227461736b5f6964223a20226661696c65642d6964227d');
INSERT INTO potatoq.potatoq_revocation_mark VALUES (1, 1);
INSERT INTO potatoq.potatoq_revocations VALUES (1, 1798986669.221195, '["revoked-id"]');
INSERT INTO potatoq.potatoq_senders VALUES ('98507d7ba33d8e2d32beb503', 4, 1798986669.218813);
INSERT INTO potatoq.potatoq_versions VALUES ('broker', 1);
INSERT INTO potatoq.potatoq_versions VALUES ('results', 1);
SELECT pg_catalog.setval('potatoq.potatoq_inbox_id_seq', 1, false);
SELECT pg_catalog.setval('potatoq.potatoq_messages_id_seq', 5, true);
ALTER TABLE ONLY potatoq.potatoq_chord_parts
    ADD CONSTRAINT potatoq_chord_parts_pkey PRIMARY KEY (chord, member);
ALTER TABLE ONLY potatoq.potatoq_chords
    ADD CONSTRAINT potatoq_chords_pkey PRIMARY KEY (id);
ALTER TABLE ONLY potatoq.potatoq_dead_letters
    ADD CONSTRAINT potatoq_dead_letters_pkey PRIMARY KEY (id);
ALTER TABLE ONLY potatoq.potatoq_declarations
    ADD CONSTRAINT potatoq_declarations_pkey PRIMARY KEY (namespace, digest);
ALTER TABLE ONLY potatoq.potatoq_holders
    ADD CONSTRAINT potatoq_holders_pkey PRIMARY KEY (id);
ALTER TABLE ONLY potatoq.potatoq_inbox
    ADD CONSTRAINT potatoq_inbox_pkey PRIMARY KEY (id);
ALTER TABLE ONLY potatoq.potatoq_limits
    ADD CONSTRAINT potatoq_limits_pkey PRIMARY KEY (key);
ALTER TABLE ONLY potatoq.potatoq_members
    ADD CONSTRAINT potatoq_members_pkey PRIMARY KEY (namespace, worker);
ALTER TABLE ONLY potatoq.potatoq_namespaces
    ADD CONSTRAINT potatoq_namespaces_pkey PRIMARY KEY (namespace);
ALTER TABLE ONLY potatoq.potatoq_notes
    ADD CONSTRAINT potatoq_notes_pkey PRIMARY KEY (namespace, entry, id);
ALTER TABLE ONLY potatoq.potatoq_records
    ADD CONSTRAINT potatoq_records_pkey PRIMARY KEY (namespace, key);
ALTER TABLE ONLY potatoq.potatoq_results
    ADD CONSTRAINT potatoq_results_pkey PRIMARY KEY (key);
ALTER TABLE ONLY potatoq.potatoq_revocation_mark
    ADD CONSTRAINT potatoq_revocation_mark_pkey PRIMARY KEY (id);
ALTER TABLE ONLY potatoq.potatoq_revocations
    ADD CONSTRAINT potatoq_revocations_pkey PRIMARY KEY (mark);
ALTER TABLE ONLY potatoq.potatoq_senders
    ADD CONSTRAINT potatoq_senders_pkey PRIMARY KEY (id);
ALTER TABLE ONLY potatoq.potatoq_subscriptions
    ADD CONSTRAINT potatoq_subscriptions_pkey PRIMARY KEY (id);
ALTER TABLE ONLY potatoq.potatoq_versions
    ADD CONSTRAINT potatoq_versions_pkey PRIMARY KEY (component);
ALTER TABLE ONLY potatoq.potatoq_workers
    ADD CONSTRAINT potatoq_workers_pkey PRIMARY KEY (id);
CREATE INDEX potatoq_dead_letters_by_time ON potatoq.potatoq_dead_letters USING btree (died_at, id);
CREATE INDEX potatoq_inbox_by_subscription ON potatoq.potatoq_inbox USING btree (subscription, id);
CREATE INDEX potatoq_messages_held ON potatoq.potatoq_messages USING btree (holder, seq) WHERE (holder IS NOT NULL);
CREATE INDEX potatoq_messages_waiting ON potatoq.potatoq_messages USING btree (queue, due, priority DESC, id) WHERE (holder IS NULL);
CREATE INDEX potatoq_notes_by_entry ON potatoq.potatoq_notes USING btree (namespace, entry, at, id);
CREATE INDEX potatoq_notes_by_time ON potatoq.potatoq_notes USING btree (namespace, at);
CREATE INDEX potatoq_records_by_revision ON potatoq.potatoq_records USING btree (namespace, revision);
CREATE INDEX potatoq_records_deleted ON potatoq.potatoq_records USING btree (namespace, written_at) WHERE (value IS NULL);
CREATE INDEX potatoq_results_by_expiry ON potatoq.potatoq_results USING btree (expires_at);
CREATE INDEX potatoq_revocations_by_time ON potatoq.potatoq_revocations USING btree (added_at);
