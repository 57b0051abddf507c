package payload

import (
	"net/http"
	"slices"
	"strings"

	"github.com/idemlock/idemlock/internal/php"
	"github.com/idemlock/idemlock/internal/wire"
)

// changesAction reports whether a header, by its canonical name, changes what
// a request does.
func changesAction(name string) bool {
	switch name {
	case "Content-Disposition", "Content-Range", "Content-Encoding", "Content-Language", "Content-Location",
		"If-Match", "If-None-Match", "If-Unmodified-Since", "If", "Range", "Prefer", "Slug", "Link",
		"Destination", "Overwrite", "Depth", "Lock-Token", "Soapaction", "X-Original-Url", "X-Rewrite-Url",
		"Upload-Offset", "Upload-Length", "Upload-Metadata", "Upload-Concat", "Hx-Trigger", "Hx-Trigger-Name", "Hx-Prompt":
		return true
	}
	if !strings.HasPrefix(name, "X-") {
		return false
	}
	for word := range strings.SplitSeq(name[len("X-"):], "-") {
		switch word {
		case "Method", "Action", "Operation", "Command", "Handler", "Target", "Event", "Topic", "File", "Filename", "Chunk", "Offset":
			return true
		}
	}
	return false
}

func appendHeaders(b []byte, header http.Header, ignore Ignore) []byte {
	var names []string
	for name := range header {
		if changesAction(name) && !ignore.Name(php.Header, name) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	for _, name := range names {
		b = wire.AppendTexts(wire.AppendText(b, name), header[name])
	}
	return b
}
