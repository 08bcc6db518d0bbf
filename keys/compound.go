package keys

// A Compound is a key in two parts. Give Partition to Locate, so that the rows
// of one partition share a node, and store each row under [Compound.Key], so
// that they lie together there in the order of Sort.
//
// Either part may hold any bytes, such as a tuple. Hash tags cannot do this
// job, because an encoded number may itself contain braces.
type Compound struct {
	Partition string
	Sort      string
}

// Key returns the whole key, which sorts by Partition and then by Sort. With an
// empty Sort it is the prefix of exactly that partition's keys.
func (c Compound) Key() string { return escaped(c.Partition) + terminator + c.Sort }

// AppendKey appends [Compound.Key] to dst.
func (c Compound) AppendKey(dst []byte) []byte {
	return append(AppendText(dst, c.Partition), c.Sort...)
}

// DecodeCompound is the inverse of [Compound.Key].
func DecodeCompound(key string) (Compound, error) {
	d := NewDecoder(key)
	c := Compound{Partition: d.Text(), Sort: d.Rest()}
	return c, d.Finish()
}
