version: "2"
sql:
  - engine: postgresql
    schema: sqlc/postgres/schema.sql
    queries: sqlc/postgres/queries.sql
    gen:
      go:
        package: pgnotes
        out: pgnotes
        emit_prepared_queries: true
  - engine: mysql
    schema: sqlc/mysql/schema.sql
    queries: sqlc/mysql/queries.sql
    gen:
      go:
        package: mynotes
        out: mynotes
        emit_prepared_queries: true
