-- For DuckDB and PostgreSQL. Model-written, like the other files in this folder.
CREATE TYPE mood AS ENUM ('Happy', 'Sad');
CREATE TABLE singer (id INT PRIMARY KEY, name TEXT, country VARCHAR(20), age INT);
CREATE TABLE stadium (id INT PRIMARY KEY, name TEXT, capacity INT, opened DATE);
CREATE TABLE concert (
    concert_id INT PRIMARY KEY,
    singer_id INT REFERENCES singer (id),
    stadium_id INT REFERENCES stadium (id),
    price DECIMAL(8, 2),
    tags TEXT[],
    details JSON,
    starts TIMESTAMP,
    feeling mood
);
CREATE TABLE "order" ("group" TEXT, "Unit Price" REAL, "Mixed" INT, "a""b" TEXT, "名前" TEXT, index INT, year INT);
CREATE VIEW adult AS SELECT id, name AS full_name FROM singer WHERE age >= 18;
CREATE SCHEMA sales;
CREATE TABLE sales.singer (id INT PRIMARY KEY, fee INT);
CREATE TABLE sales.refund (singer_id INT REFERENCES sales.singer (id), amount INT);
CREATE SEQUENCE counter;
COMMENT ON COLUMN concert.price IS 'in euros';
INSERT INTO singer VALUES (1, 'Ada', 'France', 30), (2, 'Bo', 'Peru', 40), (3, 'Cy', NULL, 17);
INSERT INTO concert (concert_id, singer_id, price, feeling) VALUES (1, 1, 19.99, 'Happy');
INSERT INTO sales.singer VALUES (1, 500);
