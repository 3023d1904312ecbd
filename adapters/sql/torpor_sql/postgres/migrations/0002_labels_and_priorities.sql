-- Format 2 of Torpor's Postgres store: labels, priorities, counts, keys that expire, and reads that
-- are bounded by size.

-- `oldest` is the lowest format whose code can still use the schema after that row's migration.
ALTER TABLE torpor.format ADD COLUMN oldest integer NOT NULL DEFAULT 1;
INSERT INTO torpor.format (format, oldest) VALUES (2, 2);

ALTER TABLE torpor.records
    ADD COLUMN labels text[] NOT NULL DEFAULT '{}',
    ADD COLUMN priority smallint NOT NULL DEFAULT 0,
    -- Whether there has been an append since the last commit.
    ADD COLUMN messaged boolean NOT NULL DEFAULT false,
    -- See torpor.reserve. No index has these, so setting them is cheap.
    ADD COLUMN reserved_by text,
    ADD COLUMN reserved_for bigint,
    ADD COLUMN reserved_until timestamptz;

CREATE INDEX records_messaged ON torpor.records (app, due_at) WHERE messaged;

-- A record of priority 0 is in the first of these alone, and any other is in the other two.
DROP INDEX torpor.records_due;
CREATE INDEX records_due ON torpor.records (app, due_at)
    WHERE due_at IS NOT NULL AND priority = 0;
CREATE INDEX records_due_with_priority ON torpor.records (app, due_at)
    WHERE due_at IS NOT NULL AND priority <> 0;
CREATE INDEX records_backlog ON torpor.records (app, priority, due_at)
    WHERE due_at IS NOT NULL AND priority <> 0;

CREATE TABLE torpor.labels (
    label text COLLATE "C",
    kind text COLLATE "C",
    created_at numeric,
    record bigint,
    id text COLLATE "C" NOT NULL,
    PRIMARY KEY (label, kind, created_at, record)
);

ALTER TABLE torpor.keys ADD COLUMN expires_at numeric;
CREATE INDEX keys_expiring ON torpor.keys (record, expires_at) WHERE expires_at IS NOT NULL;

-- Code of format 1 checks the format only as it connects. One that was left running is told here.
CREATE OR REPLACE FUNCTION torpor.write(ops text) RETURNS SETOF text LANGUAGE plpgsql AS $$
BEGIN
    RAISE 'A newer Torpor has upgraded this store. Stop this process, and upgrade Torpor.';
END $$;

CREATE OR REPLACE FUNCTION torpor.load(of_id text) RETURNS SETOF text LANGUAGE sql AS $$
    SELECT torpor.write('[]')
$$;

DROP FUNCTION torpor.list, torpor.as_json;

CREATE FUNCTION torpor.index_labels(of_id text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO torpor.labels (label, kind, created_at, record, id)
    SELECT DISTINCT unnest(labels), kind, created_at, serial, id
    FROM torpor.records WHERE id = of_id;
END $$;

CREATE OR REPLACE FUNCTION torpor.create_record(op jsonb) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    r torpor.records := jsonb_populate_record(NULL::torpor.records, op->'record');
BEGIN
    INSERT INTO torpor.records (
        id, kind, app, workflow, status, created_at, origin, incarnation, revision, writer,
        pages, inbox, inbox_read, due_at, expires_at, state, labels, priority
    ) VALUES (
        r.id, r.kind, r.app, r.workflow, r.status, r.created_at, r.origin, r.incarnation,
        r.revision, r.writer, r.pages, r.inbox, r.inbox_read, r.due_at, r.expires_at, r.state,
        r.labels, r.priority
    ) ON CONFLICT (id) DO NOTHING RETURNING serial INTO r.serial;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    IF op ? 'page' THEN
        INSERT INTO torpor.pages VALUES (r.serial, 0, op->>'page');
    END IF;
    IF r.labels <> '{}' THEN
        PERFORM torpor.index_labels(r.id);
    END IF;
    RETURN true;
END $$;

CREATE OR REPLACE FUNCTION torpor.commit_record(op jsonb) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    r torpor.records := jsonb_populate_record(NULL::torpor.records, op->'record');
BEGIN
    UPDATE torpor.records SET
        status = r.status, incarnation = r.incarnation, revision = r.revision, writer = r.writer,
        pages = r.pages, inbox_read = r.inbox_read, due_at = r.due_at, expires_at = r.expires_at,
        state = r.state, messaged = false
    WHERE id = r.id AND incarnation = op->>'incarnation' AND revision = (op->>'revision')::bigint
        AND inbox = coalesce((op->>'inbox')::bigint, inbox)
    RETURNING serial INTO r.serial;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    IF r.incarnation <> op->>'incarnation' THEN
        DELETE FROM torpor.pages WHERE record = r.serial;
    END IF;
    IF op ? 'page' THEN
        INSERT INTO torpor.pages VALUES (r.serial, r.pages - 1, op->>'page');
    END IF;
    -- Bounded below, or each commit would walk the dead index entries of all earlier messages.
    IF r.inbox_read > (op->>'inbox_read')::bigint THEN
        DELETE FROM torpor.messages WHERE record = r.serial
            AND position >= (op->>'inbox_read')::bigint AND position < r.inbox_read;
    END IF;
    RETURN true;
END $$;

-- A commit that gives labels to a record that has none.
CREATE FUNCTION torpor.label_record(op jsonb) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    r torpor.records := jsonb_populate_record(NULL::torpor.records, op->'record');
BEGIN
    IF NOT torpor.commit_record(op) THEN
        RETURN false;
    END IF;
    UPDATE torpor.records SET labels = r.labels WHERE id = r.id;
    PERFORM torpor.index_labels(r.id);
    RETURN true;
END $$;

CREATE OR REPLACE FUNCTION torpor.append_message(op jsonb) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    r record;
    key_expires_at numeric := op->>'key_expires_at';
BEGIN
    SELECT id, serial, status, inbox INTO r FROM torpor.records
    WHERE id = op->>'id' AND origin = op->>'origin' FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN 'missing';
    ELSIF EXISTS (SELECT FROM torpor.keys WHERE record = r.serial AND key = op->>'key') THEN
        RETURN 'duplicate';
    ELSIF r.status IN ('completed', 'failed', 'cancelled') THEN
        RETURN 'finished';
    ELSIF r.inbox >= (op->>'below')::bigint THEN
        RETURN 'full';
    END IF;
    IF key_expires_at IS NOT NULL THEN
        DELETE FROM torpor.keys WHERE record = r.serial AND expires_at < (op->>'due_at')::numeric;
    END IF;
    INSERT INTO torpor.keys VALUES (r.serial, op->>'key', key_expires_at);
    INSERT INTO torpor.messages VALUES (r.serial, r.inbox, op->>'message');
    UPDATE torpor.records
    SET inbox = inbox + 1, messaged = true, due_at = least(due_at, (op->>'due_at')::numeric)
    WHERE id = r.id;
    RETURN 'appended';
END $$;

CREATE OR REPLACE FUNCTION torpor.delete_record(op jsonb) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    gone record;
    its_label text;
BEGIN
    DELETE FROM torpor.records WHERE id = op->>'id'
        AND incarnation = op->>'incarnation' AND revision = (op->>'revision')::bigint
    RETURNING serial, kind, created_at, labels INTO gone;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    DELETE FROM torpor.pages WHERE record = gone.serial;
    DELETE FROM torpor.messages WHERE record = gone.serial;
    DELETE FROM torpor.keys WHERE record = gone.serial;
    FOREACH its_label IN ARRAY gone.labels LOOP
        DELETE FROM torpor.labels WHERE label = its_label AND kind = gone.kind
            AND created_at = gone.created_at AND record = gone.serial;
    END LOOP;
    RETURN true;
END $$;

-- Applies a JSON array of writes, and gives the outcome of each. Callers sort them by id, so that
-- two groups cannot deadlock. A group waits only briefly for a record that a user's transaction has
-- locked, since its other records wait too. A write within such a transaction is `patient`.
CREATE FUNCTION torpor.write_records(ops text) RETURNS SETOF text LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET lock_timeout = '250ms' AS $$
DECLARE
    batch jsonb := ops::jsonb;
    op jsonb;
    outcome text;
BEGIN
    -- A step starts on the strength of this commit, whatever the database's default.
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    IF batch->0 ? 'patient' THEN
        PERFORM set_config('lock_timeout', '10s', true);
    END IF;
    FOR i IN 0 .. jsonb_array_length(batch) - 1 LOOP
        op := batch->i;
        outcome := CASE op->>'do'
            WHEN 'commit' THEN torpor.commit_record(op)::text
            WHEN 'create' THEN torpor.create_record(op)::text
            WHEN 'append' THEN torpor.append_message(op)
            WHEN 'delete' THEN torpor.delete_record(op)::text
            WHEN 'label' THEN torpor.label_record(op)::text
        END;
        IF op ? 'notify' AND outcome IN ('true', 'appended') THEN
            PERFORM pg_notify('torpor', op->>'notify');
        END IF;
        RETURN NEXT outcome;
    END LOOP;
END $$;

-- A record is a JSON object, so a later format can add a column without troubling this one's code.
CREATE FUNCTION torpor.load_record(of_id text) RETURNS SETOF text LANGUAGE plpgsql STABLE
SET enable_seqscan = off AS $$
BEGIN
    RETURN QUERY SELECT to_json(r)::text FROM torpor.records r WHERE id = of_id;
END $$;

-- Both reads stop once they have given `most_bytes`.
DROP FUNCTION torpor.read_journal, torpor.read_inbox;

CREATE FUNCTION torpor.read_journal(
    of_id text, of_incarnation text, start bigint, stop bigint, most_bytes bigint
) RETURNS SETOF text LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
    item text;
BEGIN
    FOR item IN
        SELECT body FROM torpor.pages WHERE record = (
            SELECT serial FROM torpor.records WHERE id = of_id AND incarnation = of_incarnation
        ) AND position >= start AND position < stop ORDER BY position
    LOOP
        RETURN NEXT item;
        most_bytes := most_bytes - octet_length(item);
        EXIT WHEN most_bytes <= 0;
    END LOOP;
END $$;

-- Gives nothing if the first message was dropped: the rest would be taken for earlier ones.
CREATE FUNCTION torpor.read_inbox(
    of_id text, of_origin text, start bigint, stop bigint, most_bytes bigint
) RETURNS SETOF text LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
    item text;
BEGIN
    FOR item IN
        SELECT body FROM torpor.messages WHERE record = (
            SELECT serial FROM torpor.records
            WHERE id = of_id AND origin = of_origin AND inbox_read <= start
        ) AND position >= start AND position < stop ORDER BY position
    LOOP
        RETURN NEXT item;
        most_bytes := most_bytes - octet_length(item);
        EXIT WHEN most_bytes <= 0;
    END LOOP;
END $$;

-- The app's records of any priority that are due by `until`. Postgres inlines this, so a caller
-- that orders by due_at gets a merge of the two indexes, and reads no further than it needs.
CREATE FUNCTION torpor.due_records(of_app text, until numeric) RETURNS SETOF torpor.records
LANGUAGE sql STABLE AS $$
    (
        SELECT * FROM torpor.records WHERE app = of_app AND due_at <= until AND priority = 0
        ORDER BY due_at
    ) UNION ALL (
        SELECT * FROM torpor.records WHERE app = of_app AND due_at <= until AND priority <> 0
        ORDER BY due_at
    )
$$;

-- A due record as JSON, or NULL if it is locked, as another worker is then most likely claiming it.
-- Records due later are not locked, so an idle worker writes nothing.
CREATE FUNCTION torpor.unless_locked(of_id text, its_due_at numeric) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    IF its_due_at <= extract(epoch FROM now()) THEN
        PERFORM FROM torpor.records WHERE id = of_id FOR NO KEY UPDATE SKIP LOCKED;
        IF NOT FOUND THEN
            RETURN NULL;
        END IF;
    END IF;
    RETURN json_build_array(of_id, its_due_at)::text;
END $$;

CREATE OR REPLACE FUNCTION torpor.due(of_app text, until numeric, most bigint)
RETURNS SETOF text LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
    r record;
    item text;
BEGIN
    FOR r IN
        SELECT id, due_at FROM torpor.due_records(of_app, until) ORDER BY due_at LIMIT most + 1000
    LOOP
        EXIT WHEN most = 0;
        item := torpor.unless_locked(r.id, r.due_at);
        RETURN NEXT item;
        most := most - (item IS NOT NULL)::integer;
    END LOOP;
    -- Only locks were written, and they are not worth an fsync.
    PERFORM set_config('synchronous_commit', 'off', true);
END $$;

-- One priority at a time, so that it passes over no record that is due later. The row comparison
-- holds only for this priority, and leaves the planner no index but records_backlog.
CREATE FUNCTION torpor.backlog(of_app text, until numeric, most bigint)
RETURNS SETOF text LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET enable_incremental_sort = off SET jit = off AS $$
DECLARE
    r record;
    item text;
BEGIN
    <<priorities>>
    FOR level IN REVERSE 10 .. -10 LOOP
        FOR r IN
            (
                SELECT id, due_at FROM torpor.records
                WHERE level = 0 AND app = of_app AND priority = 0 AND due_at <= until
                ORDER BY due_at LIMIT most + 1000
            ) UNION ALL (
                SELECT id, due_at FROM torpor.records
                WHERE level <> 0 AND app = of_app AND priority <> 0 AND due_at IS NOT NULL
                    AND priority >= level AND (priority, due_at) <= (level, until)
                ORDER BY priority, due_at LIMIT most + 1000
            )
        LOOP
            EXIT priorities WHEN most = 0;
            item := torpor.unless_locked(r.id, r.due_at);
            RETURN NEXT item;
            most := most - (item IS NOT NULL)::integer;
        END LOOP;
    END LOOP;
    PERFORM set_config('synchronous_commit', 'off', true);
END $$;

-- The records of a JSON array of ids that are due by `until`, and that no other caller has been
-- given in the last second. A commit ends a reservation, as it raises the revision.
CREATE FUNCTION torpor.reserve(ids text, until numeric, caller text)
RETURNS SETOF text LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    of_id text;
BEGIN
    FOR of_id IN SELECT json_array_elements_text(ids::json) LOOP
        -- The comparison is written so that the planner cannot choose an index of due times.
        PERFORM FROM torpor.records WHERE id = of_id AND due_at - until <= 0 AND (
            reserved_by = caller OR reserved_for IS DISTINCT FROM revision
            OR reserved_until NOT BETWEEN now() AND now() + interval '2s'
        ) FOR NO KEY UPDATE SKIP LOCKED;
        IF FOUND THEN
            RETURN QUERY UPDATE torpor.records r SET
                reserved_by = caller, reserved_for = revision,
                reserved_until = now() + interval '1s'
            WHERE id = of_id RETURNING to_json(r)::text;
        END IF;
    END LOOP;
    -- Losing a reservation in a crash is harmless.
    PERFORM set_config('synchronous_commit', 'off', true);
END $$;

CREATE FUNCTION torpor.messaged(of_app text, after numeric, most bigint)
RETURNS SETOF text LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
BEGIN
    RETURN QUERY SELECT to_json(r)::text FROM torpor.records r
    WHERE r.messaged AND app = of_app AND due_at > after AND kind = 'run' AND status <> 'running'
    ORDER BY due_at LIMIT most;
END $$;

-- Whether a record passes the filters of a query. A filter that is NULL passes every record.
CREATE FUNCTION torpor.matches(
    r torpor.records, of_app text, of_status text, of_workflow text, search text
) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT (of_app IS NULL OR r.app = of_app)
        AND (of_status IS NULL OR r.status = of_status)
        AND (of_workflow IS NULL OR r.workflow = of_workflow)
        AND (search IS NULL OR strpos(lower(r.id), search) > 0)
$$;

-- The records that have a label, newest first. OFFSET 0 makes the labels lead the join.
CREATE FUNCTION torpor.list_labelled(
    of_kind text, of_app text, of_status text, of_workflow text, of_label text, search text,
    below_time numeric, below_serial bigint, most bigint
) RETURNS SETOF text LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
BEGIN
    RETURN QUERY
    SELECT to_json(r)::text FROM torpor.labels l, LATERAL (
        SELECT r FROM torpor.records r WHERE id = l.id OFFSET 0
    ) labelled
    WHERE l.label = of_label AND l.kind = of_kind
        AND (l.created_at, l.record) < (below_time, below_serial)
        AND torpor.matches(r, of_app, of_status, of_workflow, search)
    ORDER BY l.created_at DESC, l.record DESC LIMIT most;
END $$;

-- The ids that a search finds, or NULL if they are many. Reading the table in order is far faster
-- than going through the index, unless there are so many matches that the index soon fills a page.
CREATE FUNCTION torpor.few_matches(of_app text, of_status text, of_workflow text, search text)
RETURNS text[] LANGUAGE plpgsql STABLE
SET enable_seqscan = on SET plan_cache_mode = force_custom_plan SET jit = off AS $$
BEGIN
    RETURN (
        SELECT CASE WHEN count(*) < 20000 THEN coalesce(array_agg(id), '{}') END FROM (
            SELECT id FROM torpor.records r
            WHERE kind = 'run' AND torpor.matches(r, of_app, of_status, of_workflow, search)
            LIMIT 20000
        ) found
    );
END $$;

-- One index serves every mix of filters, so that a commit has only one to keep up: hop from each
-- workflow and status in it to the next, take the newest few of those that match, and merge them.
CREATE FUNCTION torpor.list_records(
    of_kind text, of_app text, of_status text, of_workflow text, of_label text, search text,
    below_time numeric, below_serial bigint, most bigint
) RETURNS SETOF text LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    few text[];
BEGIN
    -- Only for the first page, so that all the later ones together read the table once more.
    IF search IS NOT NULL AND of_kind = 'run' AND below_time >= 1e300 AND (
        of_label IS NULL
        OR EXISTS (SELECT FROM torpor.labels WHERE label = of_label AND kind = 'run' OFFSET 20000)
    ) THEN
        few := torpor.few_matches(of_app, of_status, of_workflow, search);
    END IF;
    IF few IS NOT NULL THEN
        RETURN QUERY
        SELECT to_json(r)::text FROM (
            SELECT r FROM torpor.records r
            WHERE id = ANY (few) AND (of_label IS NULL OR of_label = ANY (labels))
            ORDER BY created_at DESC, serial DESC LIMIT most
        ) newest;
        RETURN;
    END IF;
    IF of_label IS NOT NULL THEN
        RETURN QUERY SELECT torpor.list_labelled(
            of_kind, of_app, of_status, of_workflow, of_label, search,
            below_time, below_serial, most
        );
        RETURN;
    END IF;
    RETURN QUERY
    WITH RECURSIVE lanes AS (
        (
            SELECT app, workflow, status FROM torpor.records WHERE kind = of_kind
            ORDER BY app, workflow, status LIMIT 1
        )
        UNION ALL
        SELECT hop.* FROM lanes, LATERAL (
            SELECT app, workflow, status FROM torpor.records WHERE kind = of_kind
                AND (app, workflow, status) > (lanes.app, lanes.workflow, lanes.status)
            ORDER BY app, workflow, status LIMIT 1
        ) hop
    ), newest AS (
        SELECT head.* FROM lanes, LATERAL (
            SELECT r, created_at, serial FROM torpor.records r WHERE kind = of_kind
                AND app = lanes.app AND workflow = lanes.workflow AND status = lanes.status
                AND (created_at, serial) < (below_time, below_serial)
                AND torpor.matches(r, NULL, NULL, NULL, search)
            ORDER BY created_at DESC, serial DESC LIMIT most
        ) head
        WHERE lanes.app = coalesce(of_app, lanes.app)
            AND lanes.workflow = coalesce(of_workflow, lanes.workflow)
            AND lanes.status = coalesce(of_status, lanes.status)
        ORDER BY created_at DESC, serial DESC LIMIT most
    )
    SELECT to_json(r)::text FROM newest ORDER BY created_at DESC, serial DESC;
END $$;

-- Planned for each call, since the best way depends on which filters are given.
CREATE FUNCTION torpor.count_records(
    of_kind text, of_app text, of_status text, of_workflow text, of_label text, search text
) RETURNS text LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_custom_plan SET jit = off AS $$
BEGIN
    IF of_label IS NULL THEN
        RETURN count(*) FROM torpor.records r
        WHERE kind = of_kind AND torpor.matches(r, of_app, of_status, of_workflow, search);
    END IF;
    RETURN count(*) FROM torpor.labels l LEFT JOIN torpor.records r USING (id)
    WHERE l.label = of_label AND l.kind = of_kind
        AND torpor.matches(r, of_app, of_status, of_workflow, search);
END $$;

-- What is new gets the owner, the rights and the row security of what was there. So a worker's
-- role needs no new GRANT, and default privileges open nothing that had been closed.
DO $$
DECLARE
    item record;
    grant_ record;
BEGIN
    FOR item IN
        SELECT 'TABLE torpor.labels' AS name, new.relacl AS has, old.relowner AS owner,
            coalesce(old.relacl, acldefault('r', old.relowner)) AS should_have
        FROM pg_catalog.pg_class new, pg_catalog.pg_class old
        WHERE new.oid = 'torpor.labels'::regclass AND old.oid = 'torpor.records'::regclass
        UNION ALL
        SELECT 'FUNCTION ' || new.oid::regprocedure,
            coalesce(new.proacl, acldefault('f', new.proowner)), old.proowner,
            coalesce(old.proacl, acldefault('f', old.proowner))
        FROM pg_catalog.pg_proc new, pg_catalog.pg_proc old
        WHERE old.oid = 'torpor.write'::regproc AND new.pronamespace = old.pronamespace
            AND new.proname IN (
                'index_labels', 'label_record', 'write_records', 'load_record', 'read_journal',
                'read_inbox', 'due_records', 'unless_locked', 'backlog', 'matches',
                'list_labelled', 'few_matches', 'list_records', 'count_records', 'messaged',
                'reserve'
            )
    LOOP
        EXECUTE format('ALTER %s OWNER TO %s', item.name, item.owner::regrole);
        FOR grant_ IN
            SELECT 1 AS step, 'REVOKE %s ON %s FROM %s' AS command, * FROM aclexplode(item.has)
            UNION ALL
            SELECT 2, 'GRANT %s ON %s TO %s', * FROM aclexplode(item.should_have)
            ORDER BY step
        LOOP
            EXECUTE format(
                grant_.command, grant_.privilege_type, item.name,
                coalesce(nullif(grant_.grantee, 0)::regrole::text, 'PUBLIC')
            );
        END LOOP;
    END LOOP;
    IF (SELECT relrowsecurity FROM pg_catalog.pg_class WHERE oid = 'torpor.records'::regclass) THEN
        ALTER TABLE torpor.labels ENABLE ROW LEVEL SECURITY;
    END IF;
END $$;
