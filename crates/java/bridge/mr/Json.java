package mr;

import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** The JSON that passes to and from mr. Java has no parser, and Hadoop's has another name in each distribution. */
public final class Json {
    private final Object value;

    private Json(Object value) {
        this.value = value;
    }

    /** From keys and values in turns. A value is a map, a list, text, a number, a flag or null. */
    public static Map<String, Object> object(Object... pairs) {
        Map<String, Object> object = new LinkedHashMap<>();
        for (int i = 0; i < pairs.length; i += 2) {
            object.put((String) pairs[i], pairs[i + 1]);
        }
        return object;
    }

    public static byte[] bytes(Object value) {
        return write(value, new StringBuilder()).toString().getBytes(StandardCharsets.UTF_8);
    }

    public static Json parse(byte[] bytes) {
        return parse(new String(bytes, StandardCharsets.UTF_8));
    }

    public static Json parse(String text) {
        return new Parser(text).next();
    }

    public boolean isNull() {
        return value == null;
    }

    public boolean isTrue() {
        return Boolean.TRUE.equals(value);
    }

    public String text() {
        return (String) value;
    }

    public long number() {
        return value == null ? 0 : ((Number) value).longValue();
    }

    public Json get(String key) {
        return members().getOrDefault(key, new Json(null));
    }

    @SuppressWarnings("unchecked")
    public Map<String, Json> members() {
        return value == null ? Collections.emptyMap() : (Map<String, Json>) value;
    }

    @SuppressWarnings("unchecked")
    public List<Json> items() {
        return value == null ? Collections.emptyList() : (List<Json>) value;
    }

    private static StringBuilder write(Object value, StringBuilder out) {
        String comma = "";
        if (value instanceof Map) {
            out.append('{');
            for (Map.Entry<?, ?> member : ((Map<?, ?>) value).entrySet()) {
                write(member.getValue(), write(member.getKey(), out.append(comma)).append(':'));
                comma = ",";
            }
            return out.append('}');
        }
        if (value instanceof Iterable) {
            out.append('[');
            for (Object item : (Iterable<?>) value) {
                write(item, out.append(comma));
                comma = ",";
            }
            return out.append(']');
        }
        if (!(value instanceof String)) {
            return out.append(value);
        }
        out.append('"');
        for (char c : ((String) value).toCharArray()) {
            if (c < ' ' || c == '"' || c == '\\') {
                out.append("\\u").append(Integer.toHexString(0x10000 | c), 1, 5);
            } else {
                out.append(c);
            }
        }
        return out.append('"');
    }

    /** Only for what mr writes, which has no white space. */
    private static final class Parser {
        private final String text;
        private int at;

        Parser(String text) {
            this.text = text;
        }

        Json next() {
            if (skip('{')) {
                Map<String, Json> members = new LinkedHashMap<>();
                while (!skip('}')) {
                    String key = next().text();
                    skip(':');
                    members.put(key, next());
                    skip(',');
                }
                return new Json(members);
            }
            if (skip('[')) {
                List<Json> items = new ArrayList<>();
                while (!skip(']')) {
                    items.add(next());
                    skip(',');
                }
                return new Json(items);
            }
            return new Json(skip('"') ? string() : word());
        }

        private boolean skip(char wanted) {
            boolean found = text.charAt(at) == wanted;
            at += found ? 1 : 0;
            return found;
        }

        private String string() {
            StringBuilder out = new StringBuilder();
            while (!skip('"')) {
                if (!skip('\\')) {
                    out.append(text.charAt(at++));
                } else if (skip('u')) {
                    out.append((char) Integer.parseInt(text.substring(at, at + 4), 16));
                    at += 4;
                } else {
                    out.append("\"\\/\b\f\n\r\t".charAt("\"\\/bfnrt".indexOf(text.charAt(at++))));
                }
            }
            return out.toString();
        }

        private Object word() {
            int start = at;
            while (",]}".indexOf(text.charAt(at)) < 0) {
                at++;
            }
            String word = text.substring(start, at);
            switch (word) {
                case "null":
                    return null;
                case "true":
                case "false":
                    return Boolean.valueOf(word);
                default:
                    return Long.valueOf(word);
            }
        }
    }
}
