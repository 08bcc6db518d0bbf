-- A source in the middle of a move, as format 2 first wrote it. Never regenerate this file.
CREATE TABLE `notes` (
  `org` bigint(20) NOT NULL,
  `id` int(11) NOT NULL,
  `body` varchar(100) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin DEFAULT NULL,
  `sharding_slot` int(11) INVISIBLE DEFAULT NULL,
  PRIMARY KEY (`org`,`id`),
  KEY `sharding_slot` (`sharding_slot`,`org`)
) ENGINE=InnoDB;
INSERT INTO `notes` (`org`, `id`, `body`, `sharding_slot`) VALUES (1,1,'é',4),
(2,1,'é',11);
CREATE TRIGGER sharding_before_insert_69ffb69a017a8783 BEFORE INSERT ON `notes` FOR EACH ROW SET NEW.sharding_slot = coalesce(@sharding_slot, NEW.sharding_slot);
CREATE TRIGGER sharding_after_insert_f23c3c4f96f16771 AFTER INSERT ON `notes` FOR EACH ROW IF @sharding_mover IS NULL THEN sharding_row: BEGIN
IF @sharding_state = 4 AND CAST(convert(concat(NEW.`org`) USING utf8mb4) AS BINARY) = @sharding_key AND NEW.sharding_slot = @sharding_slot THEN
IF EXISTS (SELECT 1 FROM sharding_gates g WHERE g.slot = @sharding_slot AND g.gate = @sharding_gate LOCK IN SHARE MODE) THEN LEAVE sharding_row; END IF;
END IF;
BEGIN
DECLARE sharding_marked int;
CALL sharding_check(X'6e6f746573', CAST(convert(concat(NEW.`org`) USING utf8mb4) AS BINARY), NEW.sharding_slot, 1, sharding_marked);
IF sharding_marked IS NOT NULL THEN
INSERT INTO sharding_marks SELECT sharding_marked, uuid_short(), X'6e6f746573', CAST(convert(concat(NEW.`org`) USING utf8mb4) AS BINARY), concat_ws(',', hex(concat(NEW.`org`)), hex(concat(NEW.`id`)));
END IF;
END;
END; END IF;
CREATE TRIGGER sharding_after_update_4a76bb4e0513dafc AFTER UPDATE ON `notes` FOR EACH ROW IF @sharding_mover IS NULL THEN sharding_row: BEGIN
IF @sharding_state = 4 AND CAST(convert(concat(OLD.`org`) USING utf8mb4) AS BINARY) = @sharding_key AND OLD.sharding_slot = @sharding_slot AND CAST(convert(concat(NEW.`org`) USING utf8mb4) AS BINARY) = @sharding_key AND NEW.sharding_slot = @sharding_slot THEN
IF EXISTS (SELECT 1 FROM sharding_gates g WHERE g.slot = @sharding_slot AND g.gate = @sharding_gate LOCK IN SHARE MODE) THEN LEAVE sharding_row; END IF;
END IF;
BEGIN
DECLARE sharding_marked int;
CALL sharding_check(X'6e6f746573', CAST(convert(concat(OLD.`org`) USING utf8mb4) AS BINARY), OLD.sharding_slot, 0, sharding_marked);
IF NOT (CAST(convert(concat(OLD.`org`) USING utf8mb4) AS BINARY) <=> CAST(convert(concat(NEW.`org`) USING utf8mb4) AS BINARY) AND OLD.sharding_slot <=> NEW.sharding_slot) THEN
CALL sharding_check(X'6e6f746573', CAST(convert(concat(NEW.`org`) USING utf8mb4) AS BINARY), NEW.sharding_slot, 2, sharding_marked);
END IF;
IF sharding_marked IS NOT NULL THEN
INSERT INTO sharding_marks SELECT sharding_marked, uuid_short(), X'6e6f746573', CAST(convert(concat(OLD.`org`) USING utf8mb4) AS BINARY), concat_ws(',', hex(concat(OLD.`org`)), hex(concat(OLD.`id`)));
IF NOT (CAST(convert(concat(OLD.`org`) USING utf8mb4) AS BINARY) <=> CAST(convert(concat(NEW.`org`) USING utf8mb4) AS BINARY) AND concat_ws(',', hex(concat(OLD.`org`)), hex(concat(OLD.`id`))) <=> concat_ws(',', hex(concat(NEW.`org`)), hex(concat(NEW.`id`)))) THEN
INSERT INTO sharding_marks SELECT sharding_marked, uuid_short(), X'6e6f746573', CAST(convert(concat(NEW.`org`) USING utf8mb4) AS BINARY), concat_ws(',', hex(concat(NEW.`org`)), hex(concat(NEW.`id`)));
END IF;
END IF;
END;
END; END IF;
CREATE TRIGGER sharding_before_delete_ca41fb79dd607e7e BEFORE DELETE ON `notes` FOR EACH ROW IF @sharding_mover IS NULL THEN sharding_row: BEGIN
IF @sharding_state = 4 AND CAST(convert(concat(OLD.`org`) USING utf8mb4) AS BINARY) = @sharding_key AND OLD.sharding_slot = @sharding_slot THEN
IF EXISTS (SELECT 1 FROM sharding_gates g WHERE g.slot = @sharding_slot AND g.gate = @sharding_gate LOCK IN SHARE MODE) THEN LEAVE sharding_row; END IF;
END IF;
BEGIN
DECLARE sharding_marked int;
CALL sharding_check(X'6e6f746573', CAST(convert(concat(OLD.`org`) USING utf8mb4) AS BINARY), OLD.sharding_slot, 0, sharding_marked);
IF sharding_marked IS NOT NULL THEN
INSERT INTO sharding_marks SELECT sharding_marked, uuid_short(), X'6e6f746573', CAST(convert(concat(OLD.`org`) USING utf8mb4) AS BINARY), concat_ws(',', hex(concat(OLD.`org`)), hex(concat(OLD.`id`)));
END IF;
END;
END; END IF;
CREATE TABLE `sharding_doors` (
  `slot` int(11) NOT NULL,
  `state` tinyint(4) NOT NULL,
  `gate` bigint(20) unsigned NOT NULL,
  PRIMARY KEY (`slot`)
) ENGINE=InnoDB;
INSERT INTO `sharding_doors` VALUES
(0,2,2),
(1,2,2),
(2,2,2),
(3,2,2),
(4,2,2),
(5,2,2),
(6,2,2),
(7,2,2),
(8,2,2),
(9,2,2),
(10,2,2),
(11,2,2),
(12,2,2),
(13,2,2),
(14,2,2),
(15,2,2);
CREATE TABLE `sharding_fences` (
  `slot` int(11) NOT NULL,
  `epoch` bigint(20) unsigned NOT NULL,
  `state` tinyint(4) NOT NULL,
  `batch` bigint(20) unsigned NOT NULL,
  `gate` bigint(20) unsigned NOT NULL,
  PRIMARY KEY (`slot`)
) ENGINE=InnoDB;
INSERT INTO `sharding_fences` VALUES
(0,2,2,0,2),
(1,2,2,0,2),
(2,2,2,0,2),
(3,2,2,0,2),
(4,2,2,0,2),
(5,2,2,0,2),
(6,2,2,0,2),
(7,2,2,0,2),
(8,2,2,0,2),
(9,2,2,0,2),
(10,2,2,0,2),
(11,2,2,0,2),
(12,2,2,0,2),
(13,2,2,0,2),
(14,2,2,0,2),
(15,2,2,0,2);
CREATE TABLE `sharding_gates` (
  `slot` int(11) NOT NULL,
  `gate` bigint(20) unsigned NOT NULL,
  PRIMARY KEY (`slot`,`gate`)
) ENGINE=InnoDB;
INSERT INTO `sharding_gates` VALUES
(0,2),
(1,2),
(2,2),
(3,2),
(4,2),
(5,2),
(6,2),
(7,2),
(8,2),
(9,2),
(10,2),
(11,2),
(12,2),
(13,2),
(14,2),
(15,2);
CREATE TABLE `sharding_marks` (
  `slot` int(11) NOT NULL,
  `version` bigint(20) unsigned NOT NULL,
  `table_name` varbinary(256) NOT NULL,
  `row_key` varbinary(3072) NOT NULL,
  `row_id` blob DEFAULT NULL,
  PRIMARY KEY (`slot`,`version`)
) ENGINE=InnoDB;
INSERT INTO `sharding_marks` VALUES
(11,14225516049884774402,0x6E6F746573,0x32,0x33322C3331);
CREATE TABLE `sharding_migrations` (
  `name` varbinary(255) NOT NULL,
  `digest` varbinary(64) NOT NULL,
  `progress` int(11) NOT NULL,
  `doubtful` tinyint(1) NOT NULL,
  `done` tinyint(1) NOT NULL,
  PRIMARY KEY (`name`)
) ENGINE=InnoDB;
CREATE TABLE `sharding_pulse` (
  `single` tinyint(1) NOT NULL,
  `sent` datetime(6) NOT NULL,
  PRIMARY KEY (`single`)
) ENGINE=InnoDB;
CREATE TABLE `sharding_store` (
  `single` tinyint(1) NOT NULL DEFAULT 1,
  `format` int(11) NOT NULL,
  `scheme` varbinary(100) DEFAULT NULL,
  `altering` tinyint(1) NOT NULL DEFAULT 0,
  `id_step` int(11) DEFAULT NULL,
  `id_offset` int(11) DEFAULT NULL,
  `id_raised` tinyint(1) NOT NULL DEFAULT 0,
  `id_given` int(11) NOT NULL DEFAULT 0,
  PRIMARY KEY (`single`)
) ENGINE=InnoDB;
INSERT INTO `sharding_store` VALUES
(1,2,0x7878686173682F3136,0,NULL,NULL,0,0);
CREATE TABLE `sharding_tables` (
  `name` varbinary(256) NOT NULL,
  `kind` varbinary(16) NOT NULL,
  `key_column` varbinary(256) NOT NULL,
  `key_form` varbinary(32) NOT NULL,
  `adoption` tinyint(4) NOT NULL DEFAULT 0,
  `strict` tinyint(1) NOT NULL DEFAULT 0,
  PRIMARY KEY (`name`)
) ENGINE=InnoDB;
INSERT INTO `sharding_tables` VALUES
(0x6E6F746573,0x73686172646564,0x6F7267,0x696E7465676572,2,0);
CREATE PROCEDURE sharding_admit(call_scheme varbinary(255), call_slot int, call_key varbinary(3072),
    call_tag varbinary(3072), isolation_level int, only_reads boolean)
admit: BEGIN
    DECLARE slot_gate bigint unsigned;
    DECLARE attempts int DEFAULT 0;
    REPEAT
        -- Inside the transaction, this would fix its snapshot before the application's first lock.
        SELECT if(s.scheme = call_scheme AND f.state IN (2, 4) AND concat(@@read_only) IN ('0', 'OFF'), f.gate, NULL),
            s.scheme, f.state, s.altering, s.id_step, s.id_offset, NULL
        INTO slot_gate, @sharding_scheme, @sharding_state, @sharding_altering, @sharding_id_step, @sharding_id_offset, @sharding_slot
        FROM sharding_store s LEFT JOIN sharding_fences f ON f.slot = call_slot WHERE s.single = true;
        IF slot_gate IS NULL OR isolation_level > 0 OR only_reads THEN
            IF slot_gate IS NULL THEN
                CALL sharding_refuse(call_scheme, call_slot);
            END IF;
            CASE isolation_level
                WHEN 1 THEN SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED;
                WHEN 2 THEN SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
                WHEN 3 THEN SET TRANSACTION ISOLATION LEVEL REPEATABLE READ;
                WHEN 4 THEN SET TRANSACTION ISOLATION LEVEL SERIALIZABLE;
                ELSE BEGIN END;
            END CASE;
            IF only_reads THEN
                START TRANSACTION READ ONLY;
            END IF;
        END IF;
        -- Without autocommit, what follows a deadlock waits for a commit that sharding_end refuses.
        SET autocommit = 0;
        -- A session is in a guarded call while it has a @sharding_slot.
        SELECT slot, gate, call_key, call_tag, isolation_level, if(@sharding_id_step IS NULL, NULL, @@auto_increment_increment), @@auto_increment_offset
        INTO @sharding_slot, @sharding_gate, @sharding_key, @sharding_tag, @sharding_level, @sharding_step, @sharding_offset
        FROM sharding_gates WHERE slot = call_slot AND gate = slot_gate LOCK IN SHARE MODE;
        IF @sharding_altering AND @sharding_slot IS NOT NULL AND NOT only_reads THEN
            BEGIN
                DECLARE CONTINUE HANDLER FOR 1213 SET @sharding_slot = NULL, @sharding_step = NULL; -- a deadlock, and nothing is lost yet
                DECLARE CONTINUE HANDLER FOR 1146, 1305 BEGIN END; -- a table or the procedure has gone
                CALL sharding_lock_tables();
            END;
        END IF;
        IF @sharding_slot IS NOT NULL THEN
            IF @sharding_step IS NOT NULL THEN
                SET auto_increment_increment = @sharding_id_step, auto_increment_offset = @sharding_id_offset;
            END IF;
            SAVEPOINT sharding_call;
            LEAVE admit;
        END IF;
        ROLLBACK AND NO CHAIN NO RELEASE;
        SET autocommit = 1, attempts = attempts + 1;
    UNTIL attempts = 10 END REPEAT;
    SIGNAL SQLSTATE 'SH001' SET MESSAGE_TEXT = 'the fence keeps changing';
END;
CREATE PROCEDURE sharding_refuse(call_scheme varbinary(255), call_slot int)
BEGIN
    DECLARE message varchar(128) CHARACTER SET utf8mb4;
    IF concat(@@read_only) NOT IN ('0', 'OFF') THEN
        SIGNAL SQLSTATE 'SH006' SET MESSAGE_TEXT = 'the server is read-only, so it may be a replica whose fences are out of date';
    ELSEIF call_scheme <> @sharding_scheme THEN
        SET message = concat('the database has scheme ', @sharding_scheme);
        SIGNAL SQLSTATE 'SH002' SET MESSAGE_TEXT = message;
    END IF;
    SET message = concat('slot ', call_slot, ' is ',
        coalesce(elt(@sharding_state, 'importing', 'tracking', 'frozen', 'serving', 'gone'), 'unfenced'));
    SIGNAL SQLSTATE 'SH001' SET MESSAGE_TEXT = message;
END;
CREATE PROCEDURE sharding_admit_view(call_scheme varbinary(255), call_slot int, on_standby boolean)
BEGIN
    DECLARE known_scheme varbinary(100);
    DECLARE slot_state int;
    DECLARE message varchar(128) CHARACTER SET utf8mb4;
    IF NOT on_standby AND concat(@@read_only) NOT IN ('0', 'OFF') THEN
        SIGNAL SQLSTATE 'SH006' SET MESSAGE_TEXT = 'the server is read-only, so it may be a replica whose fences are out of date';
    END IF;
    SET TRANSACTION ISOLATION LEVEL REPEATABLE READ;
    START TRANSACTION READ ONLY;
    SELECT s.scheme, f.state INTO known_scheme, slot_state
    FROM sharding_store s LEFT JOIN sharding_fences f ON f.slot = call_slot WHERE s.single = true;
    IF known_scheme <> call_scheme THEN
        ROLLBACK AND NO CHAIN NO RELEASE;
        SET message = concat('the database has scheme ', known_scheme);
        SIGNAL SQLSTATE 'SH002' SET MESSAGE_TEXT = message;
    ELSEIF call_slot IS NOT NULL AND slot_state IN (2, 4) IS NOT TRUE THEN
        ROLLBACK AND NO CHAIN NO RELEASE;
        SET message = concat('slot ', call_slot, ' is not served here');
        SIGNAL SQLSTATE 'SH001' SET MESSAGE_TEXT = message;
    END IF;
    SET autocommit = 0;
    SAVEPOINT sharding_call;
END;
CREATE PROCEDURE sharding_end(keep_changes boolean, lone_statement boolean)
BEGIN
    DECLARE EXIT HANDLER FOR 1305 BEGIN
        IF lone_statement THEN
            SELECT count(*) > 0 INTO lone_statement FROM sharding_gates WHERE slot = @sharding_slot AND gate = @sharding_gate LOCK IN SHARE MODE;
        END IF;
        IF lone_statement THEN
            COMMIT AND NO CHAIN NO RELEASE;
        ELSE
            ROLLBACK AND NO CHAIN NO RELEASE;
        END IF;
        SET autocommit = 1, @sharding_slot = NULL;
        IF @sharding_step IS NOT NULL THEN
            SET auto_increment_increment = @sharding_step, auto_increment_offset = @sharding_offset, @sharding_step = NULL;
        END IF;
        IF NOT lone_statement THEN
            SIGNAL SQLSTATE 'SH005' SET MESSAGE_TEXT = 'a deadlock, COMMIT, ROLLBACK or DDL ended the transaction early; what came after is undone';
        END IF;
    END;
    IF keep_changes THEN
        RELEASE SAVEPOINT sharding_call;
        COMMIT AND NO CHAIN NO RELEASE;
    ELSE
        ROLLBACK AND NO CHAIN NO RELEASE;
    END IF;
    SET autocommit = 1, @sharding_slot = NULL;
    IF @sharding_step IS NOT NULL THEN
        SET auto_increment_increment = @sharding_step, auto_increment_offset = @sharding_offset, @sharding_step = NULL;
    END IF;
END;
CREATE PROCEDURE sharding_check(row_table varbinary(256), row_key varbinary(3072), row_slot int, arrival int, OUT marked_slot int)
checking: BEGIN
    DECLARE table_adoption, table_strict, slot_state, opening, closing int;
    DECLARE message varchar(128) CHARACTER SET utf8mb4;
    IF @sharding_slot IS NOT NULL THEN
        IF NOT row_key <=> @sharding_key THEN
            SET opening = locate('{', row_key);
            SET closing = locate('}', row_key, opening + 1);
            IF (@sharding_tag = if(opening > 0 AND closing > opening + 1,
                    substring(row_key, opening + 1, closing - opening - 1), row_key)) IS NOT TRUE THEN
                SET message = concat('the call changed a row of another key in ', convert(row_table USING utf8mb4));
                SIGNAL SQLSTATE 'SH003' SET MESSAGE_TEXT = message;
            END IF;
        END IF;
        IF arrival > 0 AND row_slot <> @sharding_slot THEN
            SIGNAL SQLSTATE 'SH003' SET MESSAGE_TEXT = 'the call gave a row another sharding_slot than its own';
        END IF;
        IF NOT EXISTS (SELECT 1 FROM sharding_gates WHERE slot = @sharding_slot AND gate = @sharding_gate LOCK IN SHARE MODE) THEN
            SIGNAL SQLSTATE 'SH005' SET MESSAGE_TEXT = 'the guarded transaction has ended';
        END IF;
        SET marked_slot = if(@sharding_state = 2, @sharding_slot, NULL);
        LEAVE checking;
    END IF;
    SELECT max(adoption), max(strict) INTO table_adoption, table_strict FROM sharding_tables WHERE name = row_table LOCK IN SHARE MODE;
    IF table_strict AND @sharding_migrating IS NULL THEN
        SET message = 'strict mode refuses writes outside guarded calls';
    ELSEIF row_slot IS NULL THEN
        SET message = if(arrival > 0 AND table_adoption > 0, 'a row written outside a guarded call needs its sharding_slot', NULL);
    ELSEIF arrival = 2 THEN
        SET message = 'a row''s key or slot cannot change outside a guarded call';
    ELSE
        SELECT max(state) INTO slot_state FROM sharding_doors WHERE slot = row_slot LOCK IN SHARE MODE;
        SET message = if(slot_state IN (2, 4), NULL, concat('slot ', row_slot, ' is not served here, or is frozen for a moment')),
            marked_slot = if(slot_state = 2, row_slot, NULL);
    END IF;
    IF message IS NOT NULL THEN
        SIGNAL SQLSTATE 'SH004' SET MESSAGE_TEXT = message;
    END IF;
END;
