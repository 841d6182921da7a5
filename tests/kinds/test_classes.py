"""Classes that are sent by value."""


def test_a_local_class_that_holds_its_own_bound_method(run):
    run(
        """
        def main():
            class Model:
                @classmethod
                def validate(cls):
                    return cls.__name__
            Model.validators = [Model.validate]
            mp.Process(target=lambda: print(Model.validators[0]())).start()
        if __name__ == "__main__":
            main()
        """,
        "--fix",
    ).printed("Model")


def test_a_class_by_value_is_not_defined_a_second_time(run):
    run("class_hooks.py", "--fix").printed("[('small', 1)] SMALL 4 1")
