package differential.wire;

import com.fasterxml.jackson.core.JsonProcessingException;
import com.fasterxml.jackson.core.json.JsonReadFeature;
import com.fasterxml.jackson.databind.json.JsonMapper;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Iterator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/**
 * Templates for request fields: the inside of a JSON object, with bare keys, single quotes and a
 * {@code ?} for each argument, as in {@code "groupId: ?, members: [{memberId: 'x'}]"}.
 */
public final class Fields {
    private static final JsonMapper PARSER = JsonMapper.builder()
            .enable(JsonReadFeature.ALLOW_UNQUOTED_FIELD_NAMES, JsonReadFeature.ALLOW_SINGLE_QUOTES)
            .build();

    private Fields() {}

    public static Map<String, Object> of(String template, Object... arguments) {
        Map<?, ?> parsed;
        try {
            parsed = PARSER.readValue("{" + template.replace("?", "'?'") + "}", Map.class);
        } catch (JsonProcessingException e) {
            throw new IllegalArgumentException("malformed template: " + template, e);
        }
        Iterator<Object> remaining = Arrays.asList(arguments).iterator();
        Map<String, Object> fields = fillStruct(parsed, remaining);
        if (remaining.hasNext()) {
            throw new IllegalArgumentException("too many arguments for: " + template);
        }
        return fields;
    }

    private static Map<String, Object> fillStruct(Map<?, ?> struct, Iterator<Object> arguments) {
        Map<String, Object> filled = new LinkedHashMap<>();
        struct.forEach((name, value) -> filled.put((String) name, fill(value, arguments)));
        return filled;
    }

    private static Object fill(Object value, Iterator<Object> arguments) {
        if (value instanceof Map<?, ?> struct) {
            return fillStruct(struct, arguments);
        }
        if (value instanceof List<?> list) {
            List<Object> filled = new ArrayList<>();
            list.forEach(element -> filled.add(fill(element, arguments)));
            return filled;
        }
        return "?".equals(value) ? arguments.next() : value;
    }
}
