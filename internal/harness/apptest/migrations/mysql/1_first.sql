-- +goose Up
CREATE TABLE plans (name varchar(20) PRIMARY KEY, feeds int NOT NULL);
INSERT INTO plans VALUES ('free', 2);
CREATE TABLE users (id bigint AUTO_INCREMENT PRIMARY KEY, email varchar(100) NOT NULL UNIQUE, plan varchar(20) NOT NULL, FOREIGN KEY (plan) REFERENCES plans (name));
CREATE TABLE feeds (id bigint AUTO_INCREMENT PRIMARY KEY, user_id bigint NOT NULL, url varchar(200) NOT NULL, FOREIGN KEY (user_id) REFERENCES users (id) ON DELETE CASCADE);
CREATE TABLE entries (id bigint AUTO_INCREMENT PRIMARY KEY, feed_id bigint NOT NULL, title varchar(200) NOT NULL, seen boolean NOT NULL DEFAULT false,
  FOREIGN KEY (feed_id) REFERENCES feeds (id) ON DELETE CASCADE);
CREATE TABLE sessions (token varchar(40) PRIMARY KEY, account bigint NOT NULL);
