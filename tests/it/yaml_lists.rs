//! A changed list keeps the comments of the items that stay.

use muaz::settings::yaml;
use proptest::prelude::*;

use crate::support::*;

fn rewritten(old: &str, new: &Value) -> String {
    let new = yaml::rewrite("f", old.as_bytes(), new.as_object().unwrap());
    String::from_utf8(new.unwrap_or_else(|error| panic!("{error}\n{old}"))).unwrap()
}

#[tokio::test]
async fn adding_and_removing_an_item_leaves_the_rest_as_it_was_written() {
    let home = Home::new().await;
    let file =
        "tools:\n  blocked:\n    # Mine\n    - shell # risky\n    - delegate\n    # Leaks\n    - 'memory' # too\n";
    home.config(file);
    home.ok("config set tools.blocked shell,memory,search").await;
    assert_eq!(home.read("state/config.yaml"), file.replace("    - delegate\n", "") + "    - search\n");
}

#[test]
fn a_mapping_in_a_list_is_changed_in_place() {
    let file = "all:\n  - name: a # first\n    keys: [x] # rotated\n  - name: b # second\n";
    let new = json!({"all": [{"name": "a", "keys": ["x", "z"]}, {"name": "b"}]});
    assert_eq!(rewritten(file, &new), file.replace("[x]", r#"[x, "z"]"#));
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn any_list_can_be_saved_in_place_of_any_other(
        layout in prop::sample::select(vec![
            "l:\n  # above\n  - a # beside\n  - b\nz: 1\n",
            "l:\n- a # beside\n- b\n\n# next\nz: 1\n",
            "z: 1\nl: [a, b] # beside\n",
            "l: [\n  a, # beside\n  b,\n]\nz: 1\n",
            "{l: [a, b], z: 1}\n",
        ]),
        steps in prop::collection::vec(prop::collection::vec(prop::sample::select(vec![
            json!("a"), json!("b"), json!("off"), json!(""), json!("# c"), json!("a, b]"), json!("two\nlines"), json!("*"),
            json!({"name": "a"}), json!({"name": "b", "keys": ["a", "b"]}),
        ]), 0..5), 1..4),
    ) {
        let mut content = layout.to_owned();
        for list in steps {
            let new = json!({"l": list, "z": 1});
            content = rewritten(&content, &new);
            prop_assert_eq!(Value::Object(yaml::parse_mapping("f", content.as_bytes()).unwrap()), new);
        }
    }
}
