package dialect

// Topology is the SQL for a table of versioned values, whose primary key is a
// cluster's name and a value's. Both are compared bytewise; the first has up to
// 200 bytes, and the second up to 32 and may be empty. Each statement must work
// behind a transaction pooler.
type Topology struct {
	// Create makes the table unless it exists, even if rivals run it at once.
	// It runs only when a write finds the table missing.
	Create string
	// Select takes a tag, a cluster and a name. It returns the row's version,
	// its tag, and its data, which may be null if the two tags are equal. A tag
	// is any text, not empty, that changes when the data does.
	Select string
	// Insert and Update take a version, data, a cluster and a name. Update also
	// takes the version before, and changes no row that has another.
	Insert, Update string

	// Missing reports whether an error means that there is no table yet.
	Missing func(error) bool
	// Conflict reports whether a write lost to a rival, and so changed nothing.
	Conflict func(error) bool
}
