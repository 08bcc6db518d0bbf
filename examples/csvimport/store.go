package main

import (
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"github.com/sharding/sharding"
)

// A store stands in for a sharded database.
type store struct {
	layout sharding.Partitioner
	shards []*shard
	byID   map[string]*shard
}

// A shard is a CSV file of the updates it was sent, each behind its row number
// and key.
type shard struct {
	id   string
	file *os.File
	csv  *csv.Writer
	rows int64
}

// createStore never overwrites a file.
func createStore(dir string, shards int, header []string) (*store, error) {
	ids := make([]string, shards)
	for i := range ids {
		ids[i] = fmt.Sprintf("shard-%d", i)
	}
	layout, err := sharding.NewJump(sharding.Nodes(ids...))
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, err
	}
	db := &store{layout: layout, byID: map[string]*shard{}}
	for _, id := range ids {
		file, err := os.OpenFile(filepath.Join(dir, id+".csv"), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o666)
		if err != nil {
			return nil, errors.Join(err, db.close(false))
		}
		s := &shard{id: id, file: file, csv: csv.NewWriter(file)}
		db.shards, db.byID[id] = append(db.shards, s), s
		if err := s.csv.WriteAll([][]string{append([]string{"_row", "_key"}, header...)}); err != nil {
			return nil, errors.Join(err, db.close(false))
		}
	}
	return db, nil
}

// insert stores a batch. It needs no lock, since a batch is for one shard and
// each shard has one lane.
func (db *store) insert(_ context.Context, batch []row) error {
	s := db.byID[db.layout.Locate(batch[0].key)]
	var record []string
	for _, r := range batch {
		record = append(append(record[:0], strconv.FormatInt(r.number, 10), r.key), r.cells...)
		if err := s.csv.Write(record); err != nil {
			return err
		}
	}
	s.rows += int64(len(batch))
	s.csv.Flush()
	return s.csv.Error()
}

// close removes the shards unless keep is set, so that a failed import leaves
// nothing that could pass for a whole one.
func (db *store) close(keep bool) (err error) {
	for _, s := range db.shards {
		err = errors.Join(err, s.file.Close())
		if !keep {
			err = errors.Join(err, os.Remove(s.file.Name()))
		}
	}
	return err
}
