package main

import (
	"bytes"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/sharding/sharding"
)

const (
	cacheLifetime = time.Second
	cacheKeys     = 16
	hotRate       = 50 // reads a second
)

// A hotCache keeps the values of the hottest keys, and drops them all every
// cacheLifetime. That bounds its size, and how stale another proxy's write can
// leave it.
type hotCache struct {
	detector *sharding.Detector
	now      func() time.Time

	mu      sync.Mutex
	expires time.Time
	values  map[string][]byte // an entry for each hot key; nil until it is read
}

func newHotCache(now func() time.Time) (*hotCache, error) {
	detector, err := sharding.NewDetector(sharding.DetectorConfig{Now: now})
	return &hotCache{detector: detector, now: now}, err
}

// serve counts a read of key, and answers it if it can.
func (c *hotCache) serve(w http.ResponseWriter, key string) bool {
	c.detector.Observe(key)
	value, _ := c.lookup(key)
	if value != nil {
		writeValue(w, "cache", value)
	}
	return value != nil
}

func (c *hotCache) lookup(key string) (value []byte, hot bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if now := c.now(); !now.Before(c.expires) {
		c.expires, c.values = now.Add(cacheLifetime), map[string][]byte{}
		for _, hot := range c.detector.Top(cacheKeys) {
			if hot.Rate >= hotRate {
				c.values[hot.Key] = nil
			}
		}
	}
	value, hot = c.values[key]
	return value, hot
}

// keep remembers a backend's answer if key is hot.
func (c *hotCache) keep(key string, response *http.Response) error {
	if _, hot := c.lookup(key); !hot || response.StatusCode != http.StatusOK || response.Request.Method != http.MethodGet {
		return nil
	}
	value, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	_ = response.Body.Close() // all of it has been read
	response.Body = io.NopCloser(bytes.NewReader(value))
	c.set(key, value)
	return nil
}

func (c *hotCache) forget(key string) { c.set(key, nil) }

func (c *hotCache) set(key string, value []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, hot := c.values[key]; hot {
		c.values[key] = value
	}
}
