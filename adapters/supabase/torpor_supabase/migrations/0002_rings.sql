-- The generation "*" tells the engine that the record was read just now. What follows from that is
-- the engine's rule. Due records come from the store's own function, which knows its indexes.

-- Rings for up to `most` records of each app, and says how many. Each gets a request of its own,
-- as Supabase limits CPU time. One that has not changed since its ring is rung again after 5 s,
-- then 10 s and so on up to 5 min, so that a function that is down runs up no bill.
CREATE OR REPLACE FUNCTION torpor.ring_due(most integer DEFAULT 10) RETURNS integer
LANGUAGE plpgsql SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    moment numeric := extract(epoch FROM clock_timestamp());
    due record;
    rung integer := 0;
BEGIN
    IF NOT pg_try_advisory_xact_lock(hashtext('torpor.ring_due')) THEN
        RETURN 0;
    END IF;
    DELETE FROM torpor.rings g WHERE NOT EXISTS (
        SELECT FROM torpor.records r WHERE (r.id, r.writer, r.due_at) = (g.id, g.writer, g.due_at)
    );
    FOR due IN
        SELECT r.*, f.url, f.key FROM torpor.functions f, LATERAL (
            SELECT r.id, r.writer, r.due_at, least(coalesce(g.pause * 2, 5), 300) AS pause
            FROM torpor.due_records(f.app, moment + 0.9) r LEFT JOIN torpor.rings g USING (id)
            -- A sleeper is rung just early, and the function waits out the rest. A lease is not.
            WHERE (r.due_at <= moment OR r.status = 'waiting')
                AND coalesce(g.again_at, 0) <= moment
            ORDER BY r.due_at LIMIT most
        ) r
    LOOP
        INSERT INTO torpor.rings VALUES (due.id, due.writer, due.due_at, due.pause, moment + due.pause)
        ON CONFLICT (id) DO UPDATE SET writer = due.writer, due_at = due.due_at, pause = due.pause,
            again_at = moment + due.pause;
        PERFORM net.http_post(
            url := due.url || '/wake',
            body := jsonb_build_object('id', due.id, 'generation', '*'),
            headers := jsonb_build_object(
                'Content-Type', 'application/json', 'Authorization', 'Bearer ' || due.key
            ),
            timeout_milliseconds := 10000
        );
        rung := rung + 1;
    END LOOP;
    RETURN rung;
END $$;
