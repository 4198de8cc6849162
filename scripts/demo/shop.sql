-- The demo's shop: 5,000 products, 100,000 customers and 600,000 orders, and a till that keeps changing them.

CREATE USER cdc@'%' IDENTIFIED BY 'demo';
GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO cdc@'%';

CREATE DATABASE shop CHARACTER SET utf8mb4;
CREATE DATABASE till;
CREATE TABLE till.digit (d INT PRIMARY KEY);
INSERT INTO till.digit VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9);
CREATE TABLE till.n (i INT PRIMARY KEY);
INSERT INTO till.n SELECT a.d + 10 * b.d + 100 * c.d + 1000 * d.d + 10000 * e.d AS i
  FROM till.digit a, till.digit b, till.digit c, till.digit d, till.digit e ORDER BY i;

CREATE TABLE shop.products (sku VARCHAR(12) PRIMARY KEY, name VARCHAR(40) NOT NULL, stock INT NOT NULL);
INSERT INTO shop.products SELECT CONCAT('sku-', i), CONCAT('Café no. ', i), 1000 FROM till.n WHERE i < 5000;

CREATE TABLE shop.customers (id INT PRIMARY KEY, email VARCHAR(40) NOT NULL UNIQUE, spent DECIMAL(12, 2) NOT NULL);
INSERT INTO shop.customers SELECT i, CONCAT('customer', i, '@example.com'), 0 FROM till.n;

CREATE TABLE shop.orders (
  id BIGINT AUTO_INCREMENT PRIMARY KEY, customer INT NOT NULL, total DECIMAL(8, 2) NOT NULL,
  status ENUM('new', 'paid', 'shipped') NOT NULL, placed DATETIME(3) NOT NULL
);
INSERT INTO shop.orders (customer, total, status, placed)
  SELECT i, CRC32(i + d) % 20000 / 100, 1 + i % 3, '2026-01-01' + INTERVAL i MINUTE FROM till.n, till.digit WHERE d < 6;

CREATE TABLE till.open (yes INT PRIMARY KEY);
INSERT INTO till.open VALUES (1);

DELIMITER //
CREATE PROCEDURE till.trade()
BEGIN
  DECLARE sales, buyer, old_order INT DEFAULT 0;
  WHILE EXISTS (SELECT * FROM till.open) DO
    SET sales = sales + 1, buyer = RAND() * 99999, old_order = RAND() * 600000;
    START TRANSACTION;
    INSERT INTO shop.orders (customer, total, status, placed) VALUES (buyer, 19.99, 'new', NOW(3));
    UPDATE shop.customers SET spent = spent + 19.99 WHERE id = buyer;
    UPDATE shop.products SET stock = stock - 1 WHERE sku = CONCAT('sku-', buyer % 5000);
    UPDATE shop.orders SET status = 'shipped' WHERE id = old_order;
    DELETE FROM shop.orders WHERE id = old_order + 1;
    -- Now and then a row's key changes, and it moves to another chunk.
    UPDATE shop.customers SET id = -sales WHERE id = buyer AND sales % 10 = 0;
    COMMIT;
    DO SLEEP(0.003);
  END WHILE;
  SELECT sales;
END//
