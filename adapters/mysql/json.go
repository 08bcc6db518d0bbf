package mysql

import (
	"bytes"
	"encoding/json"
	"strconv"
)

// MySQL stores JSON in a binary form that only text can reach, and text loses two
// things: its parser misrounds long doubles, and members of SQL's own types, such
// as decimals and dates, come back as others. The first are mended, the second refused.

// appendJSON appends an expression for the document that the server printed as text.
func appendJSON(dst, text []byte) []byte {
	doubles := longDoubles(text)
	if len(doubles) > 0 {
		dst = append(dst, "json_set("...)
	}
	dst = append(appendString(append(dst, "CAST(_utf8mb4"...), text), " AS JSON)"...)
	for _, double := range doubles {
		dst = append(appendString(append(dst, ",_utf8mb4"...), double.path), ',')
		dst = appendDouble(dst, double.digits)
	}
	if len(doubles) > 0 {
		dst = append(dst, ')')
	}
	return dst
}

type jsonDouble struct{ path, digits []byte }

// longDoubles finds the doubles that a parser cannot get right with one division.
func longDoubles(text []byte) (found []jsonDouble) {
	const exactDigits = 15
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	var visit func(path []byte)
	visit = func(path []byte) {
		token, _ := decoder.Token() // the server prints valid JSON
		if number, ok := token.(json.Number); ok {
			digits := []byte(number)
			if bytes.ContainsAny(digits, "eE") || bytes.Contains(digits, []byte(".")) && len(digits) > exactDigits {
				found = append(found, jsonDouble{bytes.Clone(path), digits})
			}
		}
		if token != json.Delim('[') && token != json.Delim('{') {
			return
		}
		for i := 0; decoder.More(); i++ {
			if token == json.Delim('[') {
				visit(append(strconv.AppendInt(append(path, '['), int64(i), 10), ']'))
				continue
			}
			name, _ := decoder.Token()
			quoted, _ := json.Marshal(name)
			visit(append(append(path, '.'), quoted...))
		}
		_, _ = decoder.Token()
	}
	visit([]byte("$"))
	return found
}

// hasTypedMembers returns a condition that holds if text would change a document.
func hasTypedMembers(document string) string {
	return `(SELECT count(*) FROM json_table(json_extract(` + document + `, '$', '$**.*', '$**[*]'), '$[*]' COLUMNS (v json PATH '$')) members
		WHERE json_type(members.v) NOT IN ('OBJECT', 'ARRAY', 'STRING', 'INTEGER', 'UNSIGNED INTEGER', 'DOUBLE', 'BOOLEAN', 'NULL')) > 0`
}
