// Package hashing holds the hash functions that placement depends on. Their
// results are frozen.
package hashing

import (
	"strings"
	"unsafe"
)

// Gamma is the step of the SplitMix64 generator, whose outputs from a seed are
// Mix(seed + Gamma), Mix(seed + 2*Gamma) and so on.
const Gamma = 0x9e3779b97f4a7c15

// Mix is the finalizer of SplitMix64, a bijection in which every input bit
// affects every output bit.
func Mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// Tag returns the part of key that Redis Cluster hashes: what lies between the
// first '{' and the next '}', or the whole key if that is nothing.
func Tag(key string) string {
	if open := strings.IndexByte(key, '{'); open >= 0 {
		rest := key[open+1:]
		if length := strings.IndexByte(rest, '}'); length > 0 {
			return rest[:length]
		}
	}
	return key
}

// Bytes returns a view of s that must not be written to.
func Bytes(s string) []byte {
	return unsafe.Slice(unsafe.StringData(s), len(s))
}
