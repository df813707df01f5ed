CREATE TABLE sensors (id bigint PRIMARY KEY, site text NOT NULL, manual text);
CREATE TABLE sensors_mirror (LIKE sensors INCLUDING INDEXES);
INSERT INTO sensors VALUES (1, 'intake', null), (2, 'boiler', 'Keep it dry.');
