package sharding

import (
	"encoding/binary"
	"math/bits"
	"sync"
	"unsafe"
)

// LocateBytes is p.Locate(string(key)) without the copy. The caller must not
// change key until it returns.
func LocateBytes(p Partitioner, key []byte) string { return p.Locate(asString(key)) }

// LocateInt returns the owner of id's decimal text, as strconv.FormatInt writes
// it. It allocates nothing.
func LocateInt(p Partitioner, id int64) string {
	var buffer keyBuffer
	text := buffer.decimal(id)
	if ring, ok := p.(*Ring); ok && !ring.hash.custom { // spares the usual layout two calls
		return ring.Locate(onStack(text))
	}
	return locateText(p, text)
}

// LocateUUID returns the owner of id's text in lower case, with hyphens. It
// allocates nothing.
func LocateUUID(p Partitioner, id [16]byte) string {
	var buffer keyBuffer
	return locateText(p, buffer.uuid(&id))
}

// RouteInt is [Router.Route] of the text that [LocateInt] uses.
func (r *Router[T]) RouteInt(id int64) T { return r.current.Load().RouteInt(id) }

// RouteUUID is [Router.Route] of the text that [LocateUUID] uses.
func (r *Router[T]) RouteUUID(id [16]byte) T { return r.current.Load().RouteUUID(id) }

// RouteBytes is Route(string(key)) without the copy. The caller must not change
// key until it returns.
func (r *Router[T]) RouteBytes(key []byte) T { return r.Route(asString(key)) }

// RouteInt is [Routes.Route] of the text that [LocateInt] uses.
func (s *Routes[T]) RouteInt(id int64) T {
	var buffer keyBuffer
	return s.routeText(buffer.decimal(id))
}

// RouteUUID is [Routes.Route] of the text that [LocateUUID] uses.
func (s *Routes[T]) RouteUUID(id [16]byte) T {
	var buffer keyBuffer
	return s.routeText(buffer.uuid(&id))
}

// RouteBytes is Route(string(key)) without the copy. The caller must not change
// key until it returns.
func (s *Routes[T]) RouteBytes(key []byte) T { return s.Route(asString(key)) }

func locateText(p Partitioner, text []byte) string {
	if readsInPlace(p) {
		return p.Locate(onStack(text))
	}
	return withCopy(text, p.Locate)
}

func (s *Routes[T]) routeText(text []byte) T {
	if s.inPlace {
		return s.Route(onStack(text))
	}
	return withCopy(text, s.Route)
}

// readsInPlace reports whether a lookup runs only this module's code, none of
// which lets a key reach the heap. Another's might, if only to log it.
func readsInPlace(layout Partitioner) bool {
	switch l := layout.(type) {
	case *Ring:
		return !l.hash.custom
	case *Slots:
		return !l.hash.custom
	case *Jump:
		return !l.hash.custom
	case *Rendezvous:
		return !l.hash.custom
	case *HashMod:
		return !l.hash.custom
	case *KeyRange:
		return true
	case *Pinned:
		return readsInPlace(l.base)
	}
	return false
}

// onStack hides text from escape analysis, which would move whatever is passed
// through an interface to the heap. It is only for a layout that readsInPlace.
// The stack may move at any call, so none is made while the address is a number.
//
//go:nocheckptr
func onStack(text []byte) string {
	address := uintptr(unsafe.Pointer(unsafe.SliceData(text)))
	return unsafe.String(*(**byte)(unsafe.Pointer(&address)), len(text))
}

var keyBuffers = sync.Pool{New: func() any { return new(keyBuffer) }}

// withCopy calls lookup with a copy of text that is on the heap already.
func withCopy[T any](text []byte, lookup func(key string) T) T {
	buffer := keyBuffers.Get().(*keyBuffer)
	found := lookup(asString(buffer[:copy(buffer[:], text)]))
	keyBuffers.Put(buffer)
	return found
}

func asString(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// A keyBuffer holds the text of a number or a UUID. Both are written in the
// whole words that a hash reads, since a read that spans two writes must wait.
type keyBuffer [36]byte

const everyByte = 0x0101010101010101

func (b *keyBuffer) decimal(id int64) []byte {
	n, sign := uint64(id), 0
	if id < 0 {
		n, b[0], sign = -n, '-', 1
	}
	var first, second, third uint64
	length := 8
	switch {
	case n < 1e8:
		first = eightDigits(n)
	case n < 1e16:
		first, second, length = eightDigits(n/1e8), eightDigits(n%1e8), 16
	default:
		first, second, third, length = eightDigits(n/1e16), eightDigits(n/1e8%1e8), eightDigits(n%1e8), 24
	}
	// Leading zeros are shifted out, but never the last digit.
	zeros := uint(bits.TrailingZeros64(first|1<<56)) & 56
	text := b[sign : sign+24]
	binary.LittleEndian.PutUint64(text, first>>zeros|second<<1<<(63-zeros)|'0'*everyByte)
	binary.LittleEndian.PutUint64(text[8:], second>>zeros|third<<1<<(63-zeros)|'0'*everyByte)
	binary.LittleEndian.PutUint64(text[16:], third>>zeros|'0'*everyByte)
	return b[:sign+length-int(zeros/8)]
}

// eightDigits gives each decimal digit of n < 1e8 a byte, the first lowest. Each
// step halves all groups of digits at once, dividing by way of a product.
func eightDigits(n uint64) uint64 {
	high := uint64(uint32(n) / 1e4)
	fours := high | (n-high*1e4)<<32
	high = fours * 10486 >> 20 & 0x0000007f0000007f
	twos := high | (fours-high*100)<<16
	high = twos * 103 >> 10 & 0x000f000f000f000f
	return high | (twos-high*10)<<8
}

func (b *keyBuffer) uuid(id *[16]byte) []byte {
	second, third, last := eightHex(id[4:]), eightHex(id[8:]), eightHex(id[12:])
	// The words are xxxxxxxx -xxxx-xx xx-xxxx- xxxxxxxx xxxx.
	binary.LittleEndian.PutUint64(b[0:], eightHex(id[:]))
	binary.LittleEndian.PutUint64(b[8:], '-'|second<<32>>24|'-'<<40|second>>32<<48)
	binary.LittleEndian.PutUint64(b[16:], second>>48|'-'<<16|third<<32>>8|'-'<<56)
	binary.LittleEndian.PutUint64(b[24:], third>>32|last<<32)
	binary.LittleEndian.PutUint32(b[32:], uint32(last>>32))
	return b[:]
}

// eightHex returns the hexadecimal text of four bytes, its first letter lowest.
func eightHex(four []byte) uint64 {
	x := uint64(binary.LittleEndian.Uint32(four))
	x = (x | x<<16) & 0x0000ffff0000ffff
	x = (x | x<<8) & 0x00ff00ff00ff00ff
	x = (x>>4 | x<<8) & (0xf * everyByte)
	letters := (x + 6*everyByte) >> 4 & everyByte
	return x + '0'*everyByte + letters*('a'-'0'-10)
}
