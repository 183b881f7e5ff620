-- Model-written, like the other files in this folder.
CREATE TABLE singer (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT, country VARCHAR(20), age INT);
CREATE TABLE stadium (id INTEGER PRIMARY KEY, name TEXT, capacity INT, opened DATE);
CREATE TABLE concert (
    concert_id INTEGER PRIMARY KEY,
    singer_id INT REFERENCES SINGER,
    stadium_id INT REFERENCES stadium (id),
    price REAL,
    tags TEXT,
    gross REAL GENERATED ALWAYS AS (price * 1.2)
);
CREATE TABLE "order" ("group" TEXT, "Free Meal Count (K-12)" REAL, "a""b" TEXT, "it's" TEXT, "x`y", key, window);
CREATE TABLE pair (a INT, b INT, note TEXT, PRIMARY KEY (b, a)) WITHOUT ROWID;
CREATE TABLE link (a INT, b INT, FOREIGN KEY (b, a) REFERENCES pair);
CREATE TABLE 歌手 (名前 TEXT, Été INT, été INT, "🙂" TEXT, price$ REAL);
CREATE TABLE main (temp, count, "left", filter, over);
CREATE VIEW adult AS SELECT id, name AS full_name, age + 1 FROM singer WHERE age >= 18;
CREATE INDEX singer_age ON singer (age);
CREATE VIRTUAL TABLE lyrics USING fts5(title, body);
CREATE VIRTUAL TABLE area USING rtree(id, x0, x1);
CREATE TRIGGER tidy AFTER DELETE ON singer BEGIN DELETE FROM concert WHERE singer_id = old.id; SELECT ';'; END;
