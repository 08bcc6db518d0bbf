package catalog

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"strconv"
)

// MySQL stores JSON in a binary form that only text can reach, and text loses three
// things. Its parser misrounds long doubles, and signs an integer by its size alone;
// those are mended. Members of SQL's own types, such as decimals and dates, come
// back as others; those are refused.

// The letters by which memberTypes tells a document's members apart.
const (
	signedMember   = 'i'
	unsignedMember = 'u'
	plainMember    = '.'
	TypedMember    = 'x'
)

// memberTypes returns an expression with a letter for each member of a document:
// first the whole, then those of its objects, and then those of its arrays.
func memberTypes(document string) string {
	return `(SELECT group_concat(CASE WHEN json_type(members.v) = 'INTEGER' THEN 'i' WHEN json_type(members.v) = 'UNSIGNED INTEGER' THEN 'u'
			WHEN json_type(members.v) NOT IN ('OBJECT', 'ARRAY', 'STRING', 'DOUBLE', 'BOOLEAN', 'NULL') THEN 'x' ELSE '.' END ORDER BY members.n SEPARATOR '')
		FROM json_table(json_extract(` + document + `, '$', '$**.*', '$**[*]'), '$[*]' COLUMNS (n FOR ORDINALITY, v json PATH '$')) members)`
}

var errMemberOrder = errors.New("the server lists the members of a JSON document in an unknown order, so their types cannot be kept")

// AppendJSON appends an expression for the document that the server printed as text.
func AppendJSON(dst, text, types []byte) ([]byte, error) {
	members := jsonMembers(text)
	if len(members) != len(types) {
		return nil, errMemberOrder
	}
	var mends []byte
	for i, member := range members {
		integer := member.number != "" && !bytes.ContainsAny([]byte(member.number), ".eE")
		if integer != (types[i] == signedMember || types[i] == unsignedMember) {
			return nil, errMemberOrder
		}
		if value := mended(member.number, types[i]); value != "" {
			mends = append(append(appendString(append(mends, ",_utf8mb4"...), []byte(member.path())), ','), value...)
		}
	}
	if mends != nil {
		dst = append(dst, "json_set("...)
	}
	dst = append(appendString(append(dst, "CAST(_utf8mb4"...), text), " AS JSON)"...)
	if mends != nil {
		dst = append(append(dst, mends...), ')')
	}
	return dst, nil
}

// mended returns an expression for a number, or "" if the parser gets it right.
func mended(number json.Number, letter byte) string {
	const exactDigits = 15 // which take only one division
	digits := []byte(number)
	size, _ := strconv.ParseUint(string(number), 10, 64) // 0 if it is negative
	switch parsedUnsigned := size >= 1<<32; {
	case letter == signedMember && parsedUnsigned:
		return "CAST(" + string(number) + " AS SIGNED)"
	case letter == unsignedMember && !parsedUnsigned:
		return "CAST(" + string(number) + " AS UNSIGNED)"
	case letter == plainMember && (bytes.ContainsAny(digits, "eE") || len(digits) > exactDigits):
		return string(appendDouble(nil, digits))
	}
	return ""
}

type jsonMember struct {
	parent *jsonMember // nil for the whole
	rank   int         // of its container in the order of memberTypes
	name   *string     // in an object; or else
	index  int         // in an array
	number json.Number // empty unless it is one
}

func (m *jsonMember) path() string {
	switch {
	case m.parent == nil:
		return "$"
	case m.name == nil:
		return m.parent.path() + "[" + strconv.Itoa(m.index) + "]"
	}
	quoted, _ := json.Marshal(m.name)
	return m.parent.path() + "." + string(quoted)
}

// jsonMembers lists a document's members in the order of memberTypes, in which
// containers of one sort come as they open.
func jsonMembers(text []byte) (members []*jsonMember) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	var visit func(*jsonMember)
	visit = func(m *jsonMember) {
		members = append(members, m)
		token, _ := decoder.Token() // the server prints valid JSON
		if m.number, _ = token.(json.Number); token != json.Delim('[') && token != json.Delim('{') {
			return
		}
		for i, opened := 0, len(members); decoder.More(); i++ {
			child := &jsonMember{parent: m, rank: len(text) + opened, index: i}
			if token == json.Delim('{') {
				key, _ := decoder.Token()
				name, _ := key.(string)
				child.name, child.rank = &name, opened
			}
			visit(child)
		}
		_, _ = decoder.Token()
	}
	visit(new(jsonMember))
	slices.SortStableFunc(members, func(a, b *jsonMember) int { return a.rank - b.rank })
	return members
}
