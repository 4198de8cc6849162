-- Makes the table of copy.sql the child of another, which is not captured.
CREATE TABLE customers (id INT PRIMARY KEY);
INSERT INTO customers SELECT DISTINCT customer_id FROM orders;
SET foreign_key_checks = 0;
ALTER TABLE orders ADD FOREIGN KEY (customer_id) REFERENCES customers (id) ON DELETE CASCADE;
