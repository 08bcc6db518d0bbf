//go:build !amd64 || purego

package hashing

func crc16(key string) (crc uint32, braces uint64) { return crc16Portable(key) }
