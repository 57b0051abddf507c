package main

import (
	"fmt"
	"strings"
)

// body is a request body whose field product_id is 7.
type body struct{ mediaType, content string }

var smallJSON = jsonBody(100)

// fill puts numbered items between head and tail until there are about size bytes.
func fill(size int, head, item, tail string) string {
	var b strings.Builder
	b.Grow(size + 200)
	b.WriteString(head)
	for i := 0; b.Len()+len(item)+len(tail) < size; i++ {
		fmt.Fprintf(&b, item, i*7919%100_003)
	}
	return b.String() + tail
}

// The field comes last in each kind, so all of the body must be parsed.

func jsonBody(size int) body {
	return body{"application/json", fill(size, `{"lines":[`, `{"sku":"A-%d","qty":2,"note":"gift wrap","price":19.99},`, `{}],"product_id":7}`)}
}

func xmlBody(size int) body {
	return body{"text/xml", fill(size, "<order>", `<line sku="A-%d"><qty>2</qty><note>gift wrap</note></line>`, "<product_id>7</product_id></order>")}
}

// PHP reads only 1,000 fields, so a large form is one long text.
func formBody(size int) body {
	return body{"application/x-www-form-urlencoded", fill(size, "note=", "line+%d%%2C+gift+wrap%%0A", "&product_id=7")}
}

func multipartBody(size int) body {
	const part = "--boundary\r\nContent-Disposition: form-data; name="
	return body{"multipart/form-data; boundary=boundary", fill(size, part+"file; filename=a\r\n\r\n",
		"A-%d,2,gift wrap,19.99\r\n", "\r\n"+part+"product_id\r\n\r\n7\r\n--boundary--\r\n")}
}
