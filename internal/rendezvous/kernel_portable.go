//go:build !amd64 || purego

package rendezvous

func (c *class) highest(key uint64) (member int, score uint32) {
	return c.highestPortable(key)
}
