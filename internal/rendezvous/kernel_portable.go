//go:build !amd64 || purego

package rendezvous

const vectorized = false

func (c *class) highest(key uint64) (member int, score uint32) {
	return c.highestPortable(key)
}

func (b *bounds) lowestTwo(key uint64, floor, open uint32) (first, second uint32) {
	return b.lowestTwoPortable(key, floor, open)
}
